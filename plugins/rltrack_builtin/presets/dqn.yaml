- agents: [dqn, ddqn]
  envs: [CartPole-v1]
  measured: true
  config:
    steps: 50k
    agent: {lr: 4e-3, lr_decay: true, gamma: 0.994, loss: squared, tau: 0.03, train_freq: 2, max_grad_norm: 10}
    buffer: {capacity: 50k, n_step: 3}  # with 1, the policy often gets worse late in the run
    noise: {end: 0.05, decay_steps: 10k}
    eval: {every: 2500}

- agents: [dqn, ddqn]
  envs: [Acrobot-v1]
  measured: true
  config:
    steps: 100k
    agent: {lr: 1e-3, lr_decay: true, loss: squared, tau: 0.02, train_freq: 2, max_grad_norm: 10}
    buffer: {capacity: 50k, n_step: 3}
    noise: {end: 0.05, decay_steps: 12k}

- agents: [dqn, ddqn]
  envs: [MountainCar-v0]
  config:
    steps: 120k
    env: {normalize_obs: true}
    agent: {hidden: [128, 128], lr: 2e-3, lr_decay: true, gamma: 0.98, batch_size: 128, train_freq: 2}
    buffer: {capacity: 20k, n_step: 3}
    noise: {end: 0.07}

- agents: [dqn, ddqn]
  envs: [LunarLander-v3]
  measured: true
  config:
    steps: 300k
    env: {normalize_obs: true}
    agent:
      hidden: [128, 128]
      lr: 1e-3
      lr_decay: true
      loss: squared
      tau: 0.02
      train_freq: 2
      max_grad_norm: 10
    buffer: {capacity: 100k, n_step: 3}
    noise: {end: 0.05, decay_steps: 30k}
    eval: {every: 20k}
