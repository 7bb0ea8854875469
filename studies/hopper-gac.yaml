# GAC's target policies and critic rules on Hopper, at the published size.
# Needs the mujoco extra and a GPU.
env: Hopper-v5
agent: gac
steps: 1M
seeds: 0-2  # no race, so that every point of the grid has the same seeds

tune:
  trials: 16
  sampler: grid
  pruner: hyperband
  space:
    agent.target_policy: choice(exponential, linear, boltzmann, uniform)
    agent.target_policy_q: choice(min, max, mean, none)
