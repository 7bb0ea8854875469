"""What a study will take: runs and steps before it starts, and time once a trial has ended."""

import math
from typing import NamedTuple

from rltrack.media.text import count
from rltrack.tuning.definition import Definition
from rltrack.tuning.pool import Pool
from rltrack.tuning.race import SEARCH_SHARE


class Cost(NamedTuple):
    """In whole runs of one seed on one env."""

    search: int
    """With the choice of the winner."""
    test: int


def cost_of(definition: Definition) -> Cost:
    """At most; but a race with no budget takes what seeds it needs, so that is an estimate."""
    tune, confirm, n_envs = definition.tune, definition.tune.confirm, definition.n_envs
    test = 2 * confirm.n_test_seeds * n_envs if confirm.top else 0
    trials = tune.trials or math.inf
    if not tune.race:
        runs = trials * len(definition.base.seeds) + runs_to_confirm(definition, trials)
    elif not confirm.top:
        runs = trials
    else:
        runs = (trials + 1) * (1 + confirm.n_seeds)
        if not tune.budget:
            runs = min(runs, trials / SEARCH_SHARE + confirm.top * confirm.n_seeds)
    return Cost(math.ceil(min(runs * n_envs, tune.budget or math.inf)), test)


def n_search_jobs(definition: Definition) -> int:
    """The most that could run at once."""
    tune = definition.tune
    return cost_of(definition).search if tune.race else (tune.trials or 1) * definition.n_envs


def runs_to_confirm(definition: Definition, trials: float) -> int:
    """On each env, in a study that is no race."""
    confirm = definition.tune.confirm
    return (int(min(confirm.top, trials)) + 1) * confirm.n_seeds if confirm.top else 0


def state_cost(definition: Definition) -> str:
    tune, steps, cost = definition.tune, definition.base.steps, cost_of(definition)
    bound = "about" if tune.race and not tune.budget and tune.confirm.top else "at most"
    how = "a race"
    if tune.trials:
        how = count(tune.trials, "trial")
        how = (
            f"a race of {how}"
            if tune.race
            else f"{how} of {count(len(definition.base.seeds), 'seed')}"
        )
    test = f", and {cost.test:,} to test its winner" if cost.test else ""
    return (
        f"This study takes {bound} {count(sum(cost), 'run')} of {steps:,} steps, or "
        f"{sum(cost) * steps:,} steps in all: {cost.search:,} for {how}{test}."
    )


def state_time(definition: Definition, seconds_a_run: float, runs_done: float, pool: Pool) -> str:
    runs_left = max(sum(cost_of(definition)) - runs_done, 0)
    at_once = max(min(pool.size, math.ceil(runs_left)), 1)
    workers = min(at_once, pool.size // pool.together)
    return (
        f"A run takes about {_duration(seconds_a_run)}, so expect the study to end in about "
        f"{_duration(seconds_a_run * runs_left / at_once)}, on {count(workers, 'worker')}."
    )


def _duration(seconds: float) -> str:
    units = {"day": 86_400, "hour": 3_600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "second")
    return count(max(round(seconds / units.get(unit, 1)), 1), unit)
