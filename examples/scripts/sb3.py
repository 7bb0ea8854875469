"""PPO from Stable-Baselines3. It knows nothing of rltrack, and writes to the folder it is given."""

import argparse
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="CartPole-v1")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--lr", type=float, default=3e-4)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--out", type=Path, default=Path("logs"))
args = parser.parse_args()

envs = make_vec_env(args.env, n_envs=8, seed=args.seed)
model = PPO(
    "MlpPolicy", envs, args.lr, n_steps=64, batch_size=128, n_epochs=args.epochs, seed=args.seed
)
model.set_logger(configure(str(args.out), ["stdout", "csv"]))
model.learn(args.steps)
model.save(args.out / "model.zip")
