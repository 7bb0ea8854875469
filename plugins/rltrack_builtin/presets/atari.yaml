# The usual starting points. Steps are the agent's: each is four frames.
- agents: [dqn, ddqn]
  envs: [ale_py.*]
  config:
    steps: 10M
    env: {clip_reward: true}
    agent:
      hidden: [512]
      lr: 1e-4
      batch_size: 32
      learning_starts: 80k
      train_freq: 4
      tau: 1
      target_update_interval: 1000
    buffer: {capacity: 1M}
    noise: {end: 0.01, decay_steps: 1M}
    eval: &eval {every: 250k, episodes: 5, test_episodes: 10}
    checkpoint: &checkpoint {every: 100k}
    video: &video {max_frames: 1000}

- agents: [ppo]
  envs: [ale_py.*]
  config:
    steps: 10M
    env: {n_envs: 8, clip_reward: true}
    agent:
      hidden: [512]
      activation: relu
      lr: 2.5e-4
      lr_decay: true
      n_steps: 128
      n_epochs: 4
      batch_size: 256
      clip_range: 0.1
      ent_coef: 0.01
    eval: *eval
    checkpoint: *checkpoint
    video: *video

- agents: [a2c]
  envs: [ale_py.*]
  config:
    steps: 10M
    env: {n_envs: 16, clip_reward: true}
    agent: {hidden: [512], activation: relu, n_steps: 5, ent_coef: 0.01, value_coef: 0.25}
    eval: *eval
    checkpoint: *checkpoint
    video: *video
