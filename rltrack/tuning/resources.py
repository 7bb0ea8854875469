"""What a study takes in runs, time and memory, and how many workers fit."""

import math
from functools import partial
from typing import Any

from rltrack.config.command import CommandConfig
from rltrack.config.schema import RunConfig
from rltrack.engines.devices import device_for_resuming, gpus_for, n_cores
from rltrack.errors import InputError
from rltrack.execution.pool import Pool, is_remote
from rltrack.text import count, duration
from rltrack.training.memory import Load, TooLargeError, check_memory, need_of_demos
from rltrack.training.plan import Plan
from rltrack.training.pool_sizing import (
    default_workers,
    most_that_fit,
    together_for,
    warn_if_remote,
)
from rltrack.tuning.definition import Definition
from rltrack.tuning.objectives import split_direction
from rltrack.tuning.ranges import plans_on_each_env
from rltrack.tuning.strategies import strategy_for

_MOST_WORKERS = max(128, 4 * n_cores())  # beyond the cores, for envs that only wait
_LEAST_WAVES = 3  # a sampler learns only from trials that have ended


def state_cost(definition: Definition) -> str:
    strategy, steps = strategy_for(definition), definition.base.steps
    cost = strategy.cost()
    test = f", and {cost.test:,} to test its winner" if cost.test else ""
    in_all = f", or {cost.total * steps:,} steps in all" if steps else ""
    advice = "" if steps else " To stop weak trials early, say how long one is with --steps."
    return (
        f"This study takes {'about' if cost.is_estimate else 'at most'} "
        f"{runs_of(cost.total, steps)}{in_all}: {cost.search:,} for {strategy.describe()}{test}."
        f"{advice}"
    )


def runs_of(number: int, steps: int) -> str:
    """A script's steps may be unknown."""
    return count(number, "run") + (f" of {steps:,} steps" if steps else "")


def state_time(definition: Definition, seconds_a_run: float, runs_done: float, pool: Pool) -> str:
    runs_left = max(strategy_for(definition).cost().total - runs_done, 0)
    at_once = max(min(pool.size, math.ceil(runs_left)), 1)
    workers = min(at_once, pool.size // pool.together)
    return (
        f"A run takes about {duration(seconds_a_run)}, so expect the study to end in about "
        f"{duration(seconds_a_run * runs_left / at_once)}, on {count(workers, 'worker')}."
    )


def check_footprint(
    definition: Definition, workers: int | None, demos: bytes | None = None
) -> None:
    """Check that `workers`, or else one worker, would fit on this machine."""
    if workers is not None and not 1 <= workers <= _MOST_WORKERS:
        raise InputError(
            f"tune.workers (--workers) should be from 1 to {_MOST_WORKERS} on this machine, not "
            f"{workers:,}. Each is a process, and more than one a core ({n_cores()}) seldom helps."
        )
    if definition.is_exclusive and (workers or 1) > 1:
        raise InputError(f"env.exclusive allows one instance, and so one worker, not {workers}.")
    if isinstance(definition.base, RunConfig):
        _check(_largest_plan(definition, demos), definition, workers or 1)


def choose_workers(
    definition: Definition, asked: int | None, scheduler: str | None, demos: bytes | None = None
) -> int | None:
    """The number of workers for this start or resume. A cluster's memory is not known here."""
    if _is_remote(definition, scheduler):
        return asked or definition.tune.workers
    if asked is None:
        return _workers_that_fit(definition, demos)
    check_footprint(definition, asked, demos)
    return asked


def choose_together(
    definition: Definition, workers: int | None, scheduler: str | None, demos: bytes | None = None
) -> int:
    """Trials to a worker: the study's own number or the default, or fewer if memory is short."""
    if _is_remote(definition, scheduler):
        warn_if_remote(definition.tune.together)
        return 1
    if (wanted := together_wanted(definition, workers)) == 1:
        return 1
    check = partial(_check, _largest_plan(definition, demos), definition, workers or 1)
    return most_that_fit(wanted, check, "trials together")


def together_wanted(definition: Definition, workers: int | None) -> int:
    tune, base = definition.tune, definition.base
    is_timed = any(split_direction(one)[1] == "seconds" for one in tune.objective)
    if is_timed and tune.together == "auto":  # in one graph, each takes as long as all
        return 1
    at_once = math.ceil(strategy_for(definition).max_parallel_jobs() / _LEAST_WAVES)
    return together_for(tune.together, base, at_once, workers or default_workers(base))


def _workers_that_fit(definition: Definition, demos: bytes | None) -> int:
    """The study's own number or the default, or fewer if memory is short."""
    wanted = definition.tune.workers or default_workers(definition.base)
    if isinstance(definition.base, CommandConfig):  # what a script needs is not known
        return wanted
    plan = _largest_plan(definition, demos)
    _check(plan, definition, 1)
    return most_that_fit(wanted, partial(_check, plan, definition), "workers")


def _is_remote(definition: Definition, scheduler: str | None) -> bool:
    """A scheduler that is given for this resume wins over the study's own."""
    return is_remote(scheduler or definition.tune.scheduler)


def _check(plan: Plan, definition: Definition, workers: int, together: int = 1) -> None:
    gpus = gpus_for(device_for_resuming(definition.base.device))
    for seeds, key, n_jobs in strategy_for(definition).stages():
        in_each = min(together, math.ceil(n_jobs / workers))
        load = Load(seeds * in_each, key, min(workers, n_jobs), gpus)
        check_memory(plan.needs, plan.device, load)


def _largest_plan(definition: Definition, demos: bytes | None) -> Plan:
    """The untuned config, or the corner of the search space that needs the most memory."""
    device = device_for_resuming(definition.base.device)
    plans = plans_on_each_env(definition, definition.base, device)

    def size_with(params: dict[str, Any]) -> int:
        try:
            own = plans_on_each_env(definition, definition.config_for(params), device)
            plans.append(max(own, key=_size))
        except TooLargeError:
            raise
        except InputError:  # values that do not go together only fail their trial
            return 0
        return _size(plans[-1])

    corner: dict[str, Any] = {}
    for key, values in definition.space.items():
        examples = values.examples()
        if definition.applies(key, corner) and not any(type(one) is float for one in examples):
            corner = max((corner | {key: one} for one in examples), key=size_with)
    largest = max(plans, key=_size)
    if demos:
        largest.needs.append(need_of_demos(largest, demos))
    return largest


def _size(plan: Plan) -> int:
    return sum(need.size for need in plan.needs)
