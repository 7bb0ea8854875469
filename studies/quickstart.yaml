# A first study: a few minutes on two cores.
env: CartPole-v1
agent: dqn
steps: 25k
seeds: 0-2
eval: {episodes: 5}

tune:
  trials: 6
  objective: best
  space:
    agent.lr: log(1e-3, 8e-3)
    agent.gamma: uniform(0.985, 0.998)
    buffer.n_step: int(1, 5)
  # As many seeds as a trial has, so that every stage shares one compiled graph.
  confirm: {top: 2, n_seeds: 3, n_test_seeds: 3}
