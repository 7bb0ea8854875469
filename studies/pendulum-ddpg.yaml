# Which rates and which noise make DDPG learn Pendulum fastest?
env: Pendulum-v1
agent: ddpg
steps: 20k

tune:
  budget: 60
  objective: auc
  space:
    agent.actor_lr: log(1e-4, 3e-3)
    agent.critic_lr: log(3e-4, 1e-2)
    agent.tau: log(0.002, 0.05)
    noise: choice(normal, ou)
    noise.sigma: uniform(0.05, 0.5)
    noise.theta: uniform(0.05, 0.5)
