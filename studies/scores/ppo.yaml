# ppo with its preset on MuJoCo. Needs the mujoco extra.
agent: ppo
env: [Hopper-v5, HalfCheetah-v5, Walker2d-v5, Ant-v5]
steps: 1M
seeds: 2000-2002
eval: {test_episodes: 20}
video: {episodes: 0}
