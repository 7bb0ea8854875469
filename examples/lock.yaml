# Without the callback, dqn never sees the reward: add --set 'callbacks=[]' to compare.
env: {id: ./lock.py:Lock, n_envs: 8}
agent: {name: dqn, hidden: [64], gamma: 0.95, lr: 3e-3, tau: 0.05, batch_size: 64, train_freq: 8}
noise: {end: 0.03, decay_steps: 2k}
buffer: {capacity: 2k}
callbacks: [rnd]
preset: none
steps: 30k
eval: {every: 2k, episodes: 1, test_episodes: 1}
video: {episodes: 0}
