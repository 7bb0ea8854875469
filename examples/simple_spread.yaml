# Three agents share one policy, and must cover three landmarks without colliding.
env: {id: "mpe2.simple_spread_v4:parallel_env", n_envs: 4, normalize_obs: true, normalize_reward: true}
agent: {name: ppo, lr: 1e-3, lr_decay: true, gamma: 0.9, n_steps: 100, n_epochs: 8, batch_size: 300}
preset: none
steps: 300k
eval: {every: 30k, episodes: 20, test_episodes: 100}
checkpoint: {every: 100k}
video: {episodes: 3}
