# For envs that have no other preset. The values were chosen with `benchmarks/defaults.py --half
# choosing`. None may be refused for any env, so no preset here sets `n_envs`. None sets `lr_decay`
# either, since a run on a new env is often extended.

# Without layer norm, the value of a truncated episode's last observation, which is never fitted,
# can feed itself without bound.
- agents: [dqn, ddqn]
  envs: ["*"]
  fallback: true
  config:
    env: &normalized {normalize_obs: auto, normalize_reward: true}
    agent: {layer_norm: true}
  # A demonstration shows one action in each state. One-step targets pass its reward back through
  # the best action, which is often one that nobody has tried.
  with_demos:
    buffer: {n_step: 5}

- agents: [ppo]
  envs: ["*"]
  fallback: true
  config:
    env: *normalized
    agent: {n_steps: 512}

- agents: [a2c]
  envs: ["*"]
  fallback: true
  config:
    env: *normalized
    agent: {n_steps: 16, gae_lambda: 0.95, lr: 1.5e-3}

# At a temperature of 1, entropy outweighs normalized rewards for thousands of updates.
- agents: [sac, tqc, crossq]
  envs: ["*"]
  fallback: true
  config:
    env: *normalized
    agent: {ent_coef: 0.1}

- agents: [td3]
  envs: ["*"]
  fallback: true
  config:
    env: *normalized
    agent: {actor_lr: 3e-4}

- agents: ["*"]
  envs: ["*"]
  fallback: true
  config:
    env: *normalized
