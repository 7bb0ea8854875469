"""Replay ways of spending a study's budget on recorded training runs, and score their winners.

FOLDER has a TASK.returns.csv for each task: the columns config and seed, then the return at each
evaluation, which is empty once the run has diverged. In each repeat the configs come in a random
order, and two random seeds are kept back to score the winner on. A strategy pays for the part of
a run that it sees. 0 is the lower quartile of a task's configs, and 1 is its best.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median

import click
import numpy as np
import pandas as pd

from rltrack.tuning.race_rules import Race, Rules, SeedOutcome, smoothed

HELD_OUT = 2

Strategy = Callable[[np.ndarray, int], int]
"""From the returns by config, seed and evaluation, and a budget, to the winning config."""


def race(returns: np.ndarray, budget: int) -> Race[int]:
    """rltrack's own rules, driven as a study with one worker drives them."""
    n_configs, n_seeds, n_evaluations = returns.shape
    state: Race[int] = Race(Rules(budget=budget, most_seeds=min(Rules.most_seeds, n_seeds)))

    def train(config: int, seed: int) -> SeedOutcome:
        curve = []
        for number, value in enumerate(returns[config, seed].tolist(), 1):
            progress = number / n_evaluations
            if value != value:
                return SeedOutcome(progress, has_failed=True)
            curve.append((progress, value))
            if seed == 0 and not state.should_continue(config, curve):
                return SeedOutcome(progress)
        return SeedOutcome(1, smoothed(curve))

    def runs() -> Iterator[tuple[int, int]]:
        for config in range(n_configs):
            if not state.has_room():
                break
            yield config, 0
        yield from iter(state.next_run, None)

    for run in runs():
        state.start(*run)
        state.end(*run, train(*run))
    return state


def default(returns: np.ndarray, budget: int) -> int:
    winner = race(returns, budget).winner()
    return winner.name if winner else 0


def three_seeds(returns: np.ndarray, budget: int) -> int:
    """rltrack 0.1.0: three seeds a trial, then its top three on up to five fresh seeds."""
    n_fresh = min(5, budget // 12)
    ranking = _median_search(returns[:, :3].mean(axis=1), (budget - 3 * n_fresh) / 3, n_startup=4)
    if not n_fresh:
        return ranking[0]
    means = np.nan_to_num(returns[ranking[:3], 3 : 3 + n_fresh, -1].mean(axis=1), nan=-np.inf)
    return ranking[means.argmax()]


def zoo(returns: np.ndarray, budget: int) -> int:
    """RL Baselines3 Zoo: one seed a trial, and the best trial wins."""
    return _median_search(returns[:, 0], budget, n_startup=10)[0]


def _median_search(curves: np.ndarray, budget: float, n_startup: int) -> list[int]:
    """The complete trials, best first, under the rule of Optuna's median pruner."""
    complete: dict[int, list[float]] = {}
    n_evaluations, medians = curves.shape[1], []
    for config, curve in enumerate(curves.tolist()):
        if budget < 1 - 1e-9:
            break
        for number, value in enumerate(curve, 1):
            budget -= 1 / n_evaluations
            is_judged = medians and n_evaluations / 3 <= number < n_evaluations
            if value != value or (is_judged and max(curve[:number]) < medians[number - 1]):
                break
        else:
            complete[config] = curve
            if len(complete) >= n_startup:
                medians = [median(column) for column in zip(*complete.values(), strict=True)]
    return sorted(complete, key=lambda config: -complete[config][-1]) or [0]


STRATEGIES: dict[str, Strategy] = {"default": default, "0.1.0": three_seeds, "zoo": zoo}


def read_task(path: Path) -> np.ndarray:
    table = pd.read_csv(path, index_col=["config", "seed"]).sort_index()
    return table.to_numpy(float).reshape(*table.index.levshape, -1)


def replay(returns: np.ndarray, budget: int, repeats: int) -> dict[str, float]:
    """Each strategy's mean score on one task. All meet the same orders of configs and seeds."""
    finals = np.nan_to_num(returns[..., -1], nan=np.nanmin(returns))
    low, high = np.quantile(finals.mean(axis=1), [0.25, 1])
    scores: dict[str, list[float]] = {name: [] for name in STRATEGIES}
    rng = np.random.default_rng(0)
    for _ in range(repeats):
        configs, seeds = rng.permutation(len(finals)), rng.permutation(finals.shape[1])
        offered = returns[np.ix_(configs, seeds[:-HELD_OUT])]
        for name, strategy in STRATEGIES.items():
            scores[name].append(
                finals[configs[strategy(offered, budget)], seeds[-HELD_OUT:]].mean()
            )
    return {name: (fmean(own) - low) / (high - low or 1) for name, own in scores.items()}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--budget", default=60, type=click.IntRange(1), show_default=True, help="Whole runs.")
@click.option("--repeats", default=200, type=click.IntRange(1), show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print only each strategy's mean, as JSON.")
def main(folder: Path, budget: int, repeats: int, as_json: bool) -> None:
    paths = {path.name.removesuffix(".returns.csv"): path for path in folder.glob("*.returns.csv")}
    if not paths:
        raise click.UsageError(f"{folder} has no TASK.returns.csv.")
    rows = {task: replay(read_task(paths[task]), budget, repeats) for task in sorted(paths)}
    table = pd.DataFrame(rows).T
    table.loc["mean"] = means = table.mean()
    click.echo(json.dumps(means.round(4).to_dict()) if as_json else table.round(3).to_string())


if __name__ == "__main__":
    main()
