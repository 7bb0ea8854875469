env:
  id: CartPole-v1
  wrappers: [./no_velocity.py:NoVelocity]
  normalize_obs: true
  normalize_reward: true
agent: {name: ppo, memory: gru, hidden: [64], activation: relu, sequence_length: 8, clip_range_decay: true}
