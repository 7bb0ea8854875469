- agents: [gac]
  envs: [Pendulum-v1]
  measured: true
  config: &small
    steps: 20k
    agent:
      hidden: [32]
      critic_hidden: [64, 64]
      actor_samples: 4
      actor_lr: 2e-3
      critic_lr: 2e-3
      gamma: 0.98
      tau: 0.04
      train_freq: 2
    buffer: {capacity: 50k}
    noise: {sigma: 0.1}
    eval: {every: 2000}

- agents: [gac]
  envs: [InvertedPendulum-v5]
  measured: true
  config:
    <<: *small
    steps: 50k
    eval: {every: 2500, episodes: 5}

- agents: [gac]
  envs: [gymnasium.envs.classic_control.*]
  config:
    <<: *small
    steps: 100k
    noise: {name: ou, sigma: 0.5}

# The published setting, which needs a GPU.
- agents: [gac]
  envs: [gymnasium.envs.box2d.*, gymnasium.envs.mujoco.*]
  config:
    steps: 1M
    agent: {learning_starts: 10k, train_freq: 2048, gradient_steps: 2048}
    buffer: {capacity: 50k}
    eval: {every: 25k, episodes: 5}
