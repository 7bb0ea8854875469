# The σ of additive noise, on envs that have no preset: 0.1 is the TD3 paper's.
agent: [td3, ddpg]
env: [./benchmarks/own_tasks.py:Plotter, ./benchmarks/own_tasks.py:Putt]
steps: 3000
seeds: 0-9
video: {episodes: 0}
sweep:
  vary:
    noise.sigma: [0.1, 0.2]
