# DQN's target moves once for a burst of updates. With four steps to a burst, a τ of 0.02
# for each step would be 1 - 0.98⁴ = 0.078 for the burst.
agent: {name: dqn, train_freq: 4, gradient_steps: 4}
env: [./benchmarks/own_tasks.py:Grid, ./benchmarks/own_tasks.py:Heater, ./benchmarks/own_tasks.py:Balance]
steps: 10k
seeds: 0-9
video: {episodes: 0}
sweep:
  vary:
    agent.tau: [0.02, 0.078]
