env: ./catch.py:Catch
agent: {name: dqn, hidden: [64], gamma: 0.95, tau: 0.05, batch_size: 32, train_freq: 4}
noise: {end: 0.02, decay_steps: 6k}
buffer: {capacity: 10k, n_step: 3}
preset: none
steps: 20k
eval: {every: 2k, episodes: 20, test_episodes: 100}
video: {episodes: 5}
