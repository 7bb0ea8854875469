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

# Small enough for a CPU. With a shorter horizon and less noise, most seeds settle for one hop.
- agents: [gac]
  envs: [Hopper-v5]
  measured: true
  config:
    steps: 100k
    env: {normalize_obs: true}
    agent:
      hidden: [32]
      critic_hidden: [128, 128]
      layer_norm: true
      actor_samples: 4
      actor_lr: 1e-3
      critic_lr: 1e-3
      lr_decay: true
      gamma: 0.997
      tau: 0.04
      target_policy: boltzmann
      temp: 0.3
      target_policy_q: mean
      huber_threshold: 0.1
      learning_starts: 5000
    buffer: {capacity: 200k, n_step: 5}
    noise: {sigma: 0.3}
    eval: {every: 10k, episodes: 5}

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
