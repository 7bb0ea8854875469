- agents: [dqn, ddqn]
  envs: [CartPole-v1]
  measured: true
  config:
    steps: 50k
    agent:
      hidden: [64, 64]
      activation: elu
      optimizer: adamw
      lr: 2e-3
      batch_size: 128
      tau: 0.1
      target_update_interval: 3
    buffer: {capacity: 50k}
    noise: {end: 0.05, decay_steps: 12500}
    eval: {every: 2500}
