"""How often the 95% interval of a race's winner holds that winner's true score.

The race is rltrack's own, on made-up curves. With a FOLDER as for tuning.py it also runs on
recorded ones. There a config's seeds stand for all that it could give: they are drawn with
replacement, and their mean is its true score.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np
from interval_coverage import POPULATION, SHAPES

from rltrack import stats
from rltrack.config.tune_schema import ConfirmConfig
from rltrack.tuning.race_rules import Rules
from tuning import race, read_task

N_CONFIGS, N_EVALUATIONS = 256, 10
N_SEEDS = Rules.most_seeds + ConfirmConfig().n_test_seeds
METHODS = {
    "Reported": stats.held_out_interval,
    "Student's t on the test": lambda test, _: stats.mean_interval(test),
    "Student's t on the race's seeds": lambda _, own: stats.mean_interval(own),
}

World = tuple[np.ndarray, np.ndarray]
"""The returns by config, seed and evaluation, and each config's true score."""

rng = np.random.default_rng(0)


def made_up(shape: str, mean_luck: float) -> World:
    """Seeds differ as much as configs do, and an evaluation adds noise of its own."""
    quality = rng.normal(size=N_CONFIGS)
    luck = SHAPES[shape](N_CONFIGS * N_SEEDS).reshape(N_CONFIGS, N_SEEDS, 1)
    curves = (quality[:, None, None] + luck) * np.linspace(0.1, 1, N_EVALUATIONS)
    return curves + rng.normal(0, 0.3, curves.shape), quality + mean_luck


def recorded(tasks: list[np.ndarray]) -> World:
    returns = rng.permutation(tasks[rng.integers(len(tasks))])
    returns = np.nan_to_num(returns, nan=np.nanmin(returns))
    seeds = rng.integers(returns.shape[1], size=(len(returns), N_SEEDS, 1))
    return np.take_along_axis(returns, seeds, axis=1), returns[..., -1].mean(axis=1)


def outcomes(world: Callable[[], World], budget: int, repeats: int) -> Iterator[list[bool]]:
    """For each of `METHODS`: whether it covers the truth, and whether it overstates it."""
    for _ in range(repeats):
        returns, truths = world()
        winner = race(returns[:, : Rules.most_seeds], budget).winner()
        finals, truth, outcome = returns[winner.name, :, -1], truths[winner.name], []
        test, own = finals[Rules.most_seeds :], finals[winner.seeds]
        for method in METHODS.values():
            low, high = method(test, own) or (own[0], own[0])
            slack = 1e-9 * abs(truth)
            outcome += [low - slack <= truth <= high + slack, low - slack > truth]
        yield outcome


@click.command(help=__doc__)
@click.argument("folder", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--budget", default=60, type=click.IntRange(2), show_default=True, help="Whole runs.")
@click.option("--repeats", default=2_000, type=click.IntRange(1), show_default=True)
def main(folder: Path | None, budget: int, repeats: int) -> None:
    worlds = {one: partial(made_up, one, SHAPES[one](POPULATION).mean()) for one in SHAPES}
    if folder:
        tasks = [read_task(path) for path in sorted(folder.glob("*.returns.csv"))]
        if not tasks:
            raise click.UsageError(f"{folder} has no TASK.returns.csv.")
        worlds["Recorded"] = partial(recorded, tasks)
    click.echo(f"| Returns | {' | '.join(f'{name} | Too high' for name in METHODS)} |")
    click.echo("| --- |" + " ---: | ---: |" * len(METHODS))
    for name, world in worlds.items():
        shares = np.mean(list(outcomes(world, budget, repeats)), axis=0)
        click.echo(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    main()
