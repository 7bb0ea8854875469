# gac and ddpg with their presets on Hopper. Needs the mujoco extra.
agent: [gac, ddpg]
env: Hopper-v5
steps: 100k
seeds: 2000-2002
eval: {every: 10k, test_episodes: 20}
checkpoint: {every: 10k}
video: {episodes: 0}
