- agents: [ppo]
  envs: [CartPole-v1]
  measured: true
  config:
    steps: 100k
    env: {n_envs: 8}
    agent: {lr: 1e-3, lr_decay: true, gamma: 0.98, gae_lambda: 0.8, n_steps: 32, batch_size: 256, n_epochs: 20}
    eval: {every: 10k}
    checkpoint: {every: 50k}

- agents: [ppo]
  envs: [LunarLander-v3]
  measured: true
  config: &box2d
    steps: 1M
    env: {n_envs: 16, normalize_obs: true, normalize_reward: true}
    agent:
      lr: 1e-3
      lr_decay: true
      gamma: 0.999
      gae_lambda: 0.98
      ent_coef: 0.01
      n_steps: 256
      batch_size: 256
      n_epochs: 4
    eval: {every: 100k}
    checkpoint: {every: 100k}

# Its observations are pixels, which cannot be normalized.
- agents: [ppo]
  envs: [gymnasium.envs.box2d.car_racing:*]
  config:
    steps: 2M
    env: {n_envs: 8, normalize_reward: true}
    agent: {hidden: [256], activation: relu, lr: 1e-4, lr_decay: true, n_steps: 512, batch_size: 128}
    eval: {every: 100k, episodes: 5, test_episodes: 10}
    checkpoint: {every: 100k}

- agents: [ppo]
  envs: [gymnasium.envs.box2d.*]
  config: *box2d

- agents: [ppo]
  envs: [gymnasium.envs.classic_control.*]
  config:
    steps: 200k
    env: {n_envs: 8, normalize_obs: true, normalize_reward: true}
    agent: {lr: 1e-3, lr_decay: true, gamma: 0.98, n_steps: 256, batch_size: 128}
    eval: {every: 20k}
    checkpoint: {every: 50k}

- agents: [ppo]
  envs: [HalfCheetah-v5, Walker2d-v5]
  measured: true
  config: &mujoco
    steps: 1M
    env: {n_envs: 8, normalize_obs: true, normalize_reward: true}
    agent: &mujoco_agent {lr: 5e-4, lr_decay: true, eps: 1e-5, n_steps: 256, batch_size: 128, log_std_init: -0.5}
    eval: {every: 50k, episodes: 5}
    checkpoint: {every: 100k}

# With less noise at the start, some seeds settle for one hop.
- agents: [ppo]
  envs: [Hopper-v5]
  measured: true
  config:
    <<: *mujoco
    agent: {<<: *mujoco_agent, lr: 3e-4, log_std_init: 0}

- agents: [ppo]
  envs: [Ant-v5]
  measured: true
  config:
    <<: *mujoco
    agent: {<<: *mujoco_agent, lr: 2e-4, gamma: 0.98, gae_lambda: 0.9, n_epochs: 8, log_std_init: -1.2}

- agents: [ppo]
  envs: [gymnasium.envs.mujoco.*]
  config: *mujoco
