# dqn on CarRacing, from pixels. Needs the box2d extra.
env:
  id: CarRacing-v3
  kwargs: {continuous: false}
  n_envs: 4
  wrappers:
    - {name: MaxAndSkipObservation, skip: 4}
    - GrayscaleObservation
    - {name: FrameStackObservation, stack_size: 2}
agent:
  name: dqn
  double: true
  dueling: true
  hidden: [256]
  gamma: 0.96
  lr: 3e-4
  lr_decay: true
  tau: 0.01
  batch_size: 32
  learning_starts: 2000
  train_freq: 3
  max_grad_norm: 10
preset: none
steps: 80k
seeds: 2000
buffer: {capacity: 80k, n_step: 3}
noise: {end: 0.03, decay_steps: 15k}
eval: {every: 10k, episodes: 2, test_episodes: 20}
checkpoint: {every: 10k}
