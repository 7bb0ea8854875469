# crossq and tqc with their presets on MuJoCo. Needs the mujoco extra.
agent: [crossq, tqc]
env: HalfCheetah-v5
steps: 50k
seeds: 2000-2002
eval: {every: 10k, test_episodes: 20}
checkpoint: {every: 10k}
video: {episodes: 0}
