env: ./bit_flip.py:BitFlip
steps: 20k
agent: {name: dqn, hidden: [256], gamma: 0.9, double: true, train_freq: 2}
buffer: her
noise: {start: 0.3, end: 0.1}
eval: {every: 2500, episodes: 30}
video: {episodes: 0}
