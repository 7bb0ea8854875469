"""PPO in one file, in the style of CleanRL. It knows nothing of rltrack.

It logs each episode to TensorBoard, in a folder of its own choosing under `runs/`.
"""

import argparse
import time

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env-id", default="CartPole-v1")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--total-timesteps", type=int, default=100_000)
parser.add_argument("--learning-rate", type=float, default=3e-4)
parser.add_argument("--num-envs", type=int, default=8)
parser.add_argument("--num-steps", type=int, default=64)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--gamma", type=float, default=0.99)
parser.add_argument("--gae-lambda", type=float, default=0.95)
args = parser.parse_args()

torch.manual_seed(args.seed)
writer = SummaryWriter(f"runs/{args.env_id}__ppo__{args.seed}__{int(time.time())}")
envs = gym.make_vec(args.env_id, args.num_envs, "sync", {"autoreset_mode": "SameStep"})
envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)


def network(outputs):
    inputs = envs.single_observation_space.shape[0]
    layers = nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    return nn.Sequential(*layers)


actor, critic = network(int(envs.single_action_space.n)), network(1)
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], args.learning_rate)
obs = torch.as_tensor(envs.reset(seed=args.seed)[0], dtype=torch.float32)
step = 0

while step < args.total_timesteps:
    rollout = []
    with torch.no_grad():
        for _ in range(args.num_steps):
            policy = Categorical(logits=actor(obs))
            action = policy.sample()
            next_obs, reward, terminated, truncated, info = envs.step(action.numpy())
            step += args.num_envs
            for index in (terminated | truncated).nonzero()[0]:
                writer.add_scalar("charts/episodic_return", info["episode"]["r"][index], step)
                writer.add_scalar("charts/episodic_length", info["episode"]["l"][index], step)
                if not terminated[index]:  # a time limit is no end of the task
                    last = torch.as_tensor(info["final_obs"][index], dtype=torch.float32)
                    reward[index] += args.gamma * critic(last).item()
            outcome = torch.tensor(reward).float(), torch.tensor(~(terminated | truncated))
            rollout.append((obs, action, policy.log_prob(action), *outcome))
            obs = torch.as_tensor(next_obs, dtype=torch.float32)

        seen, actions, log_probs, rewards, goes_on = map(torch.stack, zip(*rollout, strict=True))
        values = critic(torch.cat([seen, obs[None]])).squeeze(-1)
        advantages = rewards + args.gamma * goes_on * values[1:] - values[:-1]
        for t in reversed(range(args.num_steps - 1)):
            advantages[t] += args.gamma * args.gae_lambda * goes_on[t] * advantages[t + 1]
        columns = seen, actions, log_probs, advantages, advantages + values[:-1]
        batch = [column.flatten(0, 1) for column in columns]

    for _ in range(args.epochs):
        for rows in torch.randperm(len(batch[0])).chunk(4):
            seen, actions, log_probs, advantages, returns = (column[rows] for column in batch)
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            policy = Categorical(logits=actor(seen))
            ratio = (policy.log_prob(actions) - log_probs).exp()
            policy_loss = -torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
            value_loss = (critic(seen).squeeze(-1) - returns).square().mean()
            optimizer.zero_grad()
            (policy_loss + 0.5 * value_loss - 0.01 * policy.entropy().mean()).backward()
            optimizer.step()
    writer.add_scalar("losses/policy_loss", policy_loss.item(), step)
    writer.add_scalar("losses/value_loss", value_loss.item(), step)

writer.close()
