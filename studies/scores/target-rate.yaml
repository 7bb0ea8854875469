# DQN's soft target moves before each update. With this interval of 4, it moves once for a burst.
agent: {name: dqn, train_freq: 4, gradient_steps: 4}
env: [./benchmarks/own_tasks.py:Grid, ./benchmarks/own_tasks.py:Heater, ./benchmarks/own_tasks.py:Balance]
steps: 10k
seeds: 0-9
video: {episodes: 0}
sweep:
  vary:
    agent.target_update_interval: [1, 4]
