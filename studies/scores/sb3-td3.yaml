# Stable-Baselines3's TD3 on the budget of td3.yaml, at its default rate. Run it from the top of
# the repository. Needs the mujoco and benchmark extras.
command: python studies/scores/sb3.py TD3 {env} --seed {seed} --steps {steps} --lr 1e-3 --out {dir}
env: [Hopper-v5, HalfCheetah-v5]
returns: eval/mean_reward
steps: 100k
seeds: 2000-2002
