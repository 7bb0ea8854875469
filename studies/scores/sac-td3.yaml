# sac and td3 with their presets on MuJoCo. Needs the mujoco extra.
agent: [sac, td3]
env: [Hopper-v5, HalfCheetah-v5]
steps: 100k
seeds: 2000-2002
eval: {test_episodes: 20}
video: {episodes: 0}
