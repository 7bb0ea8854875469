# td3 with its preset on MuJoCo. Needs the mujoco extra.
agent: td3
env: [Hopper-v5, HalfCheetah-v5]
steps: 100k
seeds: 2000-2002
eval: {every: 10k, test_episodes: 20}
checkpoint: {every: 10k}
video: {episodes: 0}
