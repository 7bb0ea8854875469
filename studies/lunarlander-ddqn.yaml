# How soon can double DQN solve LunarLander? Needs the box2d extra.
env: LunarLander-v3
agent:
  name: ddqn
  hidden: [256, 128]
  init: xavier_uniform
  lr: 5e-4
  tau: 1
  target_update_interval: 5
  target_update_unit: episodes
noise: {end: 0.01, episode_decay: 0.995}
steps: 500k
stop: {solved: true, episodes: 1000}

tune:
  budget: 60
  objective: steps_to_solve
  space:
    agent.lr: log(1e-4, 2e-3)
    agent.target_update_interval: int(1, 10)
    noise.episode_decay: uniform(0.98, 0.997)
    buffer: choice(uniform, prioritized)
    buffer.n_step: int(1, 5)
