- agents: [crossq]
  envs: [Pendulum-v1]
  measured: true
  config:
    steps: 20k
    agent: {gamma: 0.98, critic_hidden: [128, 128], batch_size: 64}
    buffer: {capacity: 20k}
    eval: {every: 2000}

# The paper's critics are 2,048 wide, which is too slow for a CPU.
- agents: [crossq]
  envs: [HalfCheetah-v5]
  measured: true
  config: &mujoco
    steps: 1M
    agent: {hidden: [256, 256], critic_hidden: [512, 512], batch_size: 256, learning_starts: 5000}
    buffer: {capacity: 1M}
    eval: {every: 25k, episodes: 5}
    checkpoint: {every: 50k}

- agents: [crossq]
  envs: [gymnasium.envs.mujoco.*]
  config: *mujoco
