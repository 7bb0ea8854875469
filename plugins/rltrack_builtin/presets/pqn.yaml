- agents: [pqn]
  envs: [CartPole-v1, Acrobot-v1]
  measured: true
  config: &small
    steps: 500k
    env: {n_envs: 16}
    agent: {lr: 5e-4, lr_decay: true, n_steps: 32, batch_size: 64, q_lambda: 0.8}
    noise: {end: 0.05}
    eval: {every: 25k}
    checkpoint: {every: 100k}

- agents: [pqn]
  envs: [gymnasium.envs.classic_control.*, gymnasium.envs.box2d.lunar_lander:*]
  config: *small
