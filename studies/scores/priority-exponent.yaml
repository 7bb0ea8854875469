# Prioritized replay's α: 0.6 is the paper's for this variant, and 0.7 for the rank-based one.
agent: dqn
env: [CartPole-v1, Acrobot-v1]
buffer: {name: prioritized, n_step: 1}
steps: 20k
seeds: 0-9
video: {episodes: 0}
sweep:
  vary:
    buffer.alpha: [0.6, 0.7]
