"""Train rltrack's defaults and Stable-Baselines3's on own_tasks.py, for docs/reference/defaults.md.

Each result is kept in the home folder, so the script can be stopped and started again.
"""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import own_tasks
import stable_baselines3
import torch
from gymnasium import spaces
from own_tasks import OwnTask

import rltrack
from rltrack.config.resolve import resolve, with_preset
from rltrack.config.settings import from_values
from rltrack.core.registry import load_component
from rltrack.seeding import Purpose, episode_seeds

STEPS = {
    **dict.fromkeys(["dqn", "ddqn"], 10_000),
    **dict.fromkeys(["ppo", "a2c", "pqn"], 20_480),  # ten of Stable-Baselines3's PPO rollouts
    **dict.fromkeys(["sac", "td3", "ddpg", "tqc", "crossq"], 3000),
}
HALVES = {
    "choosing": (own_tasks.CHOOSING, [0, 1, 2]),
    "reporting": (own_tasks.REPORTING, [1000, 1001, 1002]),
}
TEST_EPISODES = 50
_SOFT = ("sac", "tqc", "crossq")  # whose values hold entropy, and so have no bound


class Outcome(NamedTuple):
    final_return: float | None
    """None if the run failed."""
    value: float
    """The mean estimate on its training data at the end, in the env's own units."""


def play(task: type[OwnTask], seed: int, policy: Callable[[OwnTask, Any], Any]) -> float:
    """The mean return on the episodes with which rltrack tests that seed."""
    env, total = task(), 0.0
    env.action_space.seed(seed)
    for episode_seed in episode_seeds(seed, Purpose.TEST, TEST_EPISODES):
        (obs, _), is_over = env.reset(seed=episode_seed), False
        while not is_over:
            obs, reward, terminated, truncated, _ = env.step(policy(env, obs))
            total, is_over = total + reward, terminated or truncated
    return total / TEST_EPISODES


@cache
def yardstick(task: type[OwnTask], seed: int) -> tuple[float, float]:
    """The returns of random play and of the task's rule."""
    at_random = play(task, seed, lambda env, _: env.action_space.sample())
    return at_random, play(task, seed, lambda env, _: env.rule())


def train_ours(config: dict[str, Any]) -> list[Outcome]:
    with TemporaryDirectory() as home:
        result = rltrack.train(home=home, **config)
        metrics, outcomes = result.metrics(), []
        values = metrics[metrics.key.isin(["value/q", "value/v"])]
        for run in result.as_json()["runs"]:
            if run["status"] != "FINISHED":
                outcomes.append(Outcome(None, 0))
                continue
            final = torch.load(result.folder / f"seed-{run['seed']}/checkpoints/final.pt")
            unit = final["moments"].get("return", {}).get("std", 1)
            value = values[values.seed == run["seed"]].value.iloc[-1]
            outcomes.append(Outcome(run["final_return"], float(value * unit)))
        return outcomes


def train_theirs(agent: str, task: type[OwnTask], seed: int) -> Outcome:
    torch.set_num_threads(1)
    network = "MultiInputPolicy" if isinstance(task.observation_space, spaces.Dict) else "MlpPolicy"
    algorithm = getattr(stable_baselines3, agent.upper())
    model = algorithm(network, task(), seed=seed, device="cpu").learn(STEPS[agent])
    if hasattr(model, "rollout_buffer"):
        values = model.rollout_buffer.values
    elif agent == "dqn":
        batch = model.replay_buffer.sample(1000)
        values = model.q_net(batch.observations).gather(1, batch.actions).detach()
    else:
        batch = model.replay_buffer.sample(1000)
        values = model.critic(batch.observations, batch.actions)[0].detach()
    final_return = play(task, seed, lambda _, obs: model.predict(obs, deterministic=True)[0])
    return Outcome(final_return, float(values.mean()))


def measure(
    agent: str, task: type[OwnTask], seeds: list[int], options: dict[str, Any] | None, home: Path
) -> list[Outcome]:
    """With rltrack's `options`, or else with Stable-Baselines3."""
    config = {
        "agent": agent,
        "env": f"own_tasks:{task.__name__}",
        "steps": STEPS[agent],
        "seeds": seeds,
        "engine": "compiled",
        "eval": {"every": 0, "episodes": 1, "test_episodes": TEST_EPISODES},
        "checkpoint.every": 0,
        "video.episodes": 0,
        "loggers": [],
        **(options or {}),
    }
    identity: Any = [stable_baselines3.__version__, STEPS[agent], seeds]
    if options is not None:
        identity = resolve(with_preset(from_values(config, ""))).as_data()
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    kept = home / f"{agent}-{task.__name__}-{digest[:8]}.json"
    if not kept.exists():
        theirs = (train_theirs(agent, task, seed) for seed in seeds)
        outcomes = list(theirs) if options is None else train_ours(config)
        home.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(outcomes))
    return [Outcome(*one) for one in json.loads(kept.read_text())]


def score(task: type[OwnTask], seed: int, outcome: Outcome) -> float:
    at_random, by_rule = yardstick(task, seed)
    if outcome.final_return is None:
        return 0.0
    # A policy far worse than random would outweigh all the other tasks.
    return max((outcome.final_return - at_random) / (by_rule - at_random), 0)


def has_diverged(agent: str, task: type[OwnTask], outcome: Outcome) -> bool:
    is_beyond = agent not in _SOFT and not abs(outcome.value) <= 3 * task.largest_value
    return outcome.final_return is None or is_beyond


def can_act(agent: str, task: type[OwnTask]) -> bool:
    kind = "discrete" if isinstance(task.action_space, spaces.Discrete) else "continuous"
    return kind in load_component("agent", agent).actions


def cells_of(agent: str, half: str, options: dict[str, Any] | None, home: Path) -> list[str]:
    """The score on each task, their mean, and how many runs diverged."""
    tasks, seeds = HALVES[half]
    scores, diverged = {}, []
    for task in (task for task in tasks if can_act(agent, task)):
        outcomes = measure(agent, task, seeds, options, home)
        scores[task] = fmean(score(task, *pair) for pair in zip(seeds, outcomes, strict=True))
        diverged += [has_diverged(agent, task, outcome) for outcome in outcomes]
    each = [f"{scores[task]:.2f}" if task in scores else "" for task in tasks]
    return [*each, f"{fmean(scores.values()):.2f}", f"{sum(diverged)} of {len(diverged)}"]


@click.command(help=__doc__)
@click.argument("agents", nargs=-1, type=click.Choice(list(STEPS)))
@click.option("--half", type=click.Choice(list(HALVES)), default="reporting", show_default=True)
@click.option("--home", type=Path, default="rltrack-runs/defaults", show_default=True)
def main(agents: tuple[str, ...], half: str, home: Path) -> None:
    names = [task.__name__ for task in HALVES[half][0]]
    click.echo(f"| Agent | Defaults | {' | '.join(names)} | Mean | Diverged |")
    click.echo("| --- | --- |" + " ---: |" * (len(names) + 2))
    for agent in agents or STEPS:
        contenders: dict[str, Any] = {"rltrack": {}, "`preset: none`": {"preset": "none"}}
        if hasattr(stable_baselines3, agent.upper()):
            contenders["Stable-Baselines3"] = None
        for label, options in contenders.items():
            click.echo(f"| {' | '.join([agent, label, *cells_of(agent, half, options, home)])} |")


if __name__ == "__main__":
    main()
