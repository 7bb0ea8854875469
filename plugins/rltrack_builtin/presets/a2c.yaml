- agents: [a2c]
  envs: [CartPole-v1]
  measured: true
  config:
    steps: 500k
    env: {n_envs: 16}
    agent: {optimizer: rmsprop, eps: 1e-5, lr: 1e-3, lr_decay: true, n_steps: 8}
    eval: {every: 25k}
    checkpoint: {every: 100k}

- agents: [a2c]
  envs: [Acrobot-v1]
  measured: true
  config: &normalized
    steps: 500k
    env: {n_envs: 16, normalize_obs: true, normalize_reward: true}
    agent: {optimizer: rmsprop, eps: 1e-5, lr: 7e-4, lr_decay: true}
    eval: {every: 25k}
    checkpoint: {every: 100k}

# Its observations are pixels, which cannot be normalized.
- agents: [a2c]
  envs: [gymnasium.envs.box2d.car_racing:*]
  config:
    steps: 2M
    env: {n_envs: 16, normalize_reward: true}
    agent: {hidden: [256], activation: relu, optimizer: rmsprop, eps: 1e-5, lr: 7e-4, lr_decay: true}
    eval: {every: 100k, episodes: 5, test_episodes: 10}
    checkpoint: {every: 100k}

- agents: [a2c]
  envs: [gymnasium.envs.classic_control.*, gymnasium.envs.box2d.*, gymnasium.envs.mujoco.*]
  config:
    <<: *normalized
    steps: 1M
