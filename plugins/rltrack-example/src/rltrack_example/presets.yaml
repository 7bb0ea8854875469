- agents: [qrdqn]
  envs: [CartPole-v1]
  config:
    steps: 50k
    agent: {lr: 4e-3, lr_decay: true, kappa: 10, tau: 0.05, train_freq: 2, max_grad_norm: 10}
    buffer: {capacity: 50k, n_step: 3}
    noise: {end: 0.05, decay_steps: 10k, scale: 0.2}
    eval: {every: 2500}
