# A first study: a race of a few minutes on two cores.
env: CartPole-v1
agent: dqn
steps: 25k
eval: {every: 2500, episodes: 5}

tune:
  budget: 20
  space:
    agent.lr: log(3e-4, 8e-3)
    agent.gamma: log1m(0.95, 0.998)
    buffer.n_step: int(1, 5)
