# Does A2C learn CartPole faster with ε-greedy exploration on top of its own?
env: CartPole-v1
agent: a2c
noise: {name: epsilon, start: 0.5, end: 0.15, decay_steps: 50k}
steps: 200k

tune:
  budget: 60
  objective: auc
  space:
    agent.lr: log(2e-4, 5e-3)
    agent.ent_coef: uniform(0, 0.02)
    agent.gae_lambda: log1m(0.8, 0.995)
    noise: choice(epsilon, none)
