"""Stable-Baselines3's SAC or TD3, with 256×256 networks, scored by its evaluations."""

import argparse

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.noise import NormalActionNoise

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("agent", choices=["SAC", "TD3"])
parser.add_argument("env")
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--out", required=True)
args = parser.parse_args()

torch.set_num_threads(1)
env = make_vec_env(args.env)
zeros = np.zeros(env.action_space.shape)
model = getattr(stable_baselines3, args.agent)(
    "MlpPolicy",
    env,
    learning_rate=args.lr,
    learning_starts=10_000,
    action_noise=NormalActionNoise(zeros, zeros + 0.1) if args.agent == "TD3" else None,
    policy_kwargs={"net_arch": [256, 256]},
    seed=args.seed,
)
model.set_logger(configure(args.out, ["csv"]))
evaluation_env = make_vec_env(args.env, seed=args.seed + 1)
model.learn(args.steps, EvalCallback(evaluation_env, n_eval_episodes=10, eval_freq=args.steps // 5))
