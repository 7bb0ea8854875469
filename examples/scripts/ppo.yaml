# From the top of the repository: rltrack tune examples/scripts/ppo.yaml
command: >-
  python examples/scripts/ppo.py --env-id CartPole-v1 --seed {seed} --total-timesteps {steps}
  --learning-rate {lr} --epochs {epochs}
params: {lr: 3e-4, epochs: 4}
steps: 30k
tune:
  budget: 12
  confirm: {n_test_seeds: 3}
  space:
    params.lr: log(1e-5, 3e-2)
    params.epochs: int(1, 8)
