"""Measure how well the presets learn, and print the table in docs/how-it-works/scores.md.

Each row is a named run in the home folder, so the script can be stopped and started again.
A row runs anew when its preset has changed.
"""

import hashlib
import json
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Any

import click

import rltrack
from rltrack.config.resolve import resolve, with_preset
from rltrack.config.settings import from_arguments, from_values
from rltrack.storage.home import Home

FIRST_SEED = 1000  # presets are tuned on seeds below this
EXAMPLES = Path(__file__).parents[1] / "examples"


@dataclass(frozen=True)
class Row:
    agent: str
    env: str
    steps: int
    reach: float
    """A mean `final_return` below this is flagged. It is near published results."""
    variant: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    example: str = ""
    """The config in examples/ that it trains. `agent` and `env` then only label it."""

    @property
    def target(self) -> list[Any]:
        return [EXAMPLES / self.example] if self.example else [self.agent, self.env]

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.agent, self.variant, self.env]))

    @property
    def config(self) -> dict[str, Any]:
        n_seeds = 5 if self.steps < 300_000 else 3
        return {
            "steps": self.steps,
            "seeds": list(range(FIRST_SEED, FIRST_SEED + n_seeds)),
            "engine": "compiled",
            "eval.test_episodes": 100,
            "video.episodes": 0,
            **self.options,
        }

    @property
    def name(self) -> str:
        settings = [*from_arguments(self.target), *from_values(self.config, "")]
        resolved = resolve(with_preset(settings)).as_data()
        digest = hashlib.sha256(json.dumps(resolved, sort_keys=True).encode()).hexdigest()
        return f"{self.label.replace(':', ' ')} {digest[:6]}"


DQN_VARIANTS: dict[str, dict[str, Any]] = {
    "": {},
    "double": {"agent.double": True},
    "dueling": {"agent.dueling": True},
    "prioritized": {"buffer": "prioritized"},
    "1-step": {"buffer.n_step": 1},
}
NO_VELOCITY, BITS = "CartPole-v1 without velocities", "15 bits"
ROWS = [
    *(Row("dqn", "CartPole-v1", 50_000, 475, *variant) for variant in DQN_VARIANTS.items()),
    Row("dqn", "Acrobot-v1", 100_000, -90),
    Row("ddqn", "LunarLander-v3", 300_000, 200),
    Row("a2c", "CartPole-v1", 500_000, 475),
    Row("a2c", "Acrobot-v1", 500_000, -95),
    Row("ppo", "CartPole-v1", 100_000, 495),
    Row("ppo", "LunarLander-v3", 1_000_000, 230),
    *(Row(agent, "Pendulum-v1", 20_000, -180) for agent in ("ddpg", "td3", "sac")),
    *(
        Row("gac", "Pendulum-v1", 20_000, -180, policy, {"agent.target_policy": policy})
        for policy in ("exponential", "linear", "boltzmann", "uniform")
    ),
    Row("gac", "InvertedPendulum-v5", 50_000, 900),
    Row("td3", "LunarLanderContinuous-v3", 300_000, 200),
    *(Row(agent, "Pendulum-v1", 20_000, -180) for agent in ("tqc", "crossq")),
    Row("sac", "MountainCarContinuous-v0", 50_000, 90, "gSDE"),
    Row("pqn", "CartPole-v1", 500_000, 475),
    Row("pqn", "Acrobot-v1", 500_000, -100),
    Row("ppo", NO_VELOCITY, 100_000, 475, "memory", example="no_velocity.yaml"),
    Row("ppo", NO_VELOCITY, 100_000, -inf, "", {"agent.memory": "none"}, "no_velocity.yaml"),
    Row("dqn", BITS, 20_000, -inf, "her", example="bit_flip.yaml"),
    Row("dqn", BITS, 20_000, -inf, "", {"buffer": "uniform"}, "bit_flip.yaml"),
    Row("ppo", "minigrid:MiniGrid-DoorKey-5x5-v0", 100_000, 0.9, options={"eval.every": 20_000}),
]


def measure(row: Row, home: Home) -> str:
    if home.has(row.name):
        result = rltrack.resume(row.name, home=home.path)
    else:
        result = rltrack.train(*row.target, name=row.name, home=home.path, **row.config)
    runs = result.as_json()["runs"]
    cells = [f"{row.agent} {row.variant}".strip(), row.env, f"{row.steps:,}"]
    if failed := [run["seed"] for run in runs if run["status"] != "FINISHED"]:
        return f"| {' | '.join(cells)} | seeds {failed} failed | | |"
    best, final = ([run[key] for run in runs] for key in ("best_return", "final_return"))
    digits = 2 if max(map(abs, best)) <= 1 else 0
    rates = [run["success_rate"] for run in runs if run["success_rate"] is not None]
    cells += [
        f"{fmean(final):,.{digits or 1}f}"
        + (f" ({fmean(rates):.0%} success)" if rates else "")
        + f" (below {row.reach:,})" * (fmean(final) < row.reach),
        f"{fmean(best):,.{digits or 1}f}",
        f"{min(best):,.{digits}f} to {max(best):,.{digits}f}",
    ]
    return f"| {' | '.join(cells)} |"


@click.command(help=__doc__)
@click.argument("filters", nargs=-1, metavar="[PART OF A ROW'S LABEL]...")
@click.option("--home", type=Path, default="rltrack-runs/learning", show_default=True)
def main(filters: tuple[str, ...], home: Path) -> None:
    click.echo("| Agent | Env | Steps | `final_return` | `best_return` | Its range over seeds |")
    click.echo("| --- | --- | ---: | ---: | ---: | ---: |")
    for row in ROWS:
        if not filters or any(part in row.label for part in filters):
            click.echo(measure(row, Home(home)))


if __name__ == "__main__":
    main()
