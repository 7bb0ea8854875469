- agents: [ddpg, td3, sac, tqc]
  envs: [Pendulum-v1]
  measured: true
  config:
    steps: 20k
    agent: {gamma: 0.98, actor_lr: 1e-3, critic_lr: 2e-3, tau: 0.01, batch_size: 64}
    buffer: {capacity: 20k}
    noise: {sigma: 0.1}
    eval: {every: 2000}

- agents: [sac]
  envs: [MountainCarContinuous-v0]
  measured: true
  config: &smooth
    steps: 50k
    agent:
      use_sde: true
      log_std_init: -3
      gamma: 0.9999
      ent_coef: 0.1
      learn_ent_coef: false
      actor_lr: 3e-4
      critic_lr: 3e-4
      tau: 0.01
      batch_size: 256
      train_freq: 32
      gradient_steps: 32
      learning_starts: 0
    buffer: {capacity: 50k}

- agents: [tqc]
  envs: [MountainCarContinuous-v0]
  config: *smooth

- agents: [ddpg, td3]
  envs: [MountainCarContinuous-v0]
  config:
    steps: 100k
    noise: {name: ou, sigma: 0.5}

# Its observations are pixels, which cannot be normalized, and take 28 KB each.
- agents: [ddpg, td3, sac, tqc]
  envs: [gymnasium.envs.box2d.car_racing:*]
  config:
    steps: 1M
    agent: {hidden: [256], actor_lr: 3e-4, critic_lr: 3e-4, batch_size: 128, train_freq: 4, learning_starts: 10k}
    buffer: {capacity: 100k}
    noise: {sigma: 0.1}
    eval: {every: 50k, episodes: 5, test_episodes: 10}
    checkpoint: {every: 50k}

- agents: [ddpg, td3, sac, tqc]
  envs: [gymnasium.envs.box2d.*]
  config: &box2d
    steps: 300k
    env: {normalize_obs: true}
    agent: &box2d_agent
      hidden: [128, 128]
      gamma: 0.99
      tau: 0.01
      lr_decay: true
      batch_size: 128
      train_freq: 4
      learning_starts: 10k
    buffer: {capacity: 200k, n_step: 3}
    noise: {sigma: 0.1}
    eval: {every: 20k}

# With a shorter horizon, about half of the seeds hover until the time limit and never land.
- agents: [td3]
  envs: [LunarLanderContinuous-v3]
  measured: true
  config:
    <<: *box2d
    env: {normalize_obs: true, normalize_reward: true}
    agent: {<<: *box2d_agent, gamma: 0.999, tau: 0.02}
    buffer: {capacity: 200k, n_step: 5}
    noise: {sigma: 0.2}

- agents: [ddpg, td3]
  envs: [Hopper-v5]
  measured: true
  config: &mujoco
    steps: 1M
    agent: &mujoco_agent {hidden: [256, 256], actor_lr: 3e-4, critic_lr: 3e-4, batch_size: 256, learning_starts: 10k}
    buffer: {capacity: 1M}
    noise: {sigma: 0.1}
    eval: {every: 25k, episodes: 5}
    checkpoint: {every: 50k}

- agents: [td3]
  envs: [HalfCheetah-v5]
  measured: true
  config:
    <<: *mujoco
    agent: {<<: *mujoco_agent, actor_lr: 1e-3, critic_lr: 1e-3}

- agents: [ddpg, td3]
  envs: [gymnasium.envs.mujoco.*]
  config: *mujoco

- agents: [sac]
  envs: [Hopper-v5, HalfCheetah-v5]
  measured: true
  config: &soft_mujoco
    <<: *mujoco
    env: {normalize_obs: true}
    agent:
      hidden: [256, 256]
      layer_norm: true
      actor_lr: 1e-3
      critic_lr: 1e-3
      ent_coef: 0.2
      batch_size: 256
      learning_starts: 5000

- agents: [tqc]
  envs: [HalfCheetah-v5]
  measured: true
  config: *soft_mujoco

- agents: [sac, tqc]
  envs: [gymnasium.envs.mujoco.*]
  config: *soft_mujoco
