# Twenty arms share one learner and one buffer. An episode is 2,000 steps: 100 of each arm.
env: ./reacher.py:Reacher
agent: {name: ddpg, gamma: 0.95, tau: 0.01, batch_size: 128, learning_starts: 10k, train_freq: 20}
noise: {name: ou, sigma: 0.2}
buffer: {capacity: 200k, n_step: 3}
preset: none
steps: 500k
stop: {solved: true}
eval: {every: 20k, episodes: 2, test_episodes: 10}
checkpoint: {every: 100k}
