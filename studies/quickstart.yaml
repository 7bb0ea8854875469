# A first study: a race of a few minutes on two cores.
# PQN's preset takes 500k steps on CartPole. Which config learns it in 20k?
env: CartPole-v1
agent: pqn
steps: 20k
eval: {every: 4000, episodes: 5}

tune:
  budget: 15
  confirm: {n_test_seeds: 8}
  space:
    agent.lr: log(3e-4, 2e-2)
    agent.q_lambda: uniform(0.5, 0.99)
    agent.n_steps: choice(8, 16, 32)
