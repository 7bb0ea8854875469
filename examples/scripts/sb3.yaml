# From the top of the repository: rltrack tune examples/scripts/sb3.yaml
command: >-
  python examples/scripts/sb3.py --env CartPole-v1 --seed {seed} --steps {steps}
  --lr {lr} --epochs {epochs} --out {dir}
params: {lr: 3e-4, epochs: 4}
steps: 30k
tune:
  budget: 12
  confirm: {n_test_seeds: 3}
  space:
    params.lr: log(1e-5, 3e-2)
    params.epochs: int(1, 8)
