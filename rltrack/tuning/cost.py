"""What a study will take: runs, steps, time and memory."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from rltrack.engines.devices import device_for_resuming, gpus_for, n_cores
from rltrack.errors import InputError
from rltrack.execution.pool import Pool
from rltrack.text import count
from rltrack.training.memory import Load, TooLargeError, check_memory
from rltrack.training.plan import Plan
from rltrack.training.workers import default_workers, most_that_fit, together_for, warn_if_remote
from rltrack.tuning.definition import Definition
from rltrack.tuning.objectives import split_direction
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


_MOST_WORKERS = max(128, 4 * n_cores())  # beyond the cores, for envs that only wait
_LEAST_WAVES = 3  # a sampler learns only from trials that have ended


def check_footprint(definition: Definition, workers: int | None) -> None:
    """Without a number of `workers`, one has to fit."""
    if workers is not None and not 1 <= workers <= _MOST_WORKERS:
        raise InputError(
            f"tune.workers (--workers) should be from 1 to {_MOST_WORKERS} on this machine, not "
            f"{workers:,}. Each is a process, and more than one a core ({n_cores()}) seldom helps."
        )
    if definition.base.env.exclusive and (workers or 1) > 1:
        raise InputError(f"env.exclusive allows one instance, and so one worker, not {workers}.")
    _check(_largest_plan(definition), definition, workers or 1)


def choose_workers(definition: Definition, asked: int | None, scheduler: str | None) -> int | None:
    """For this sitting of a study. A cluster's memory is not known here."""
    if _is_remote(definition, scheduler):
        return asked or definition.tune.workers
    if asked is None:
        return _workers_that_fit(definition)
    check_footprint(definition, asked)
    return asked


def choose_together(definition: Definition, workers: int | None, scheduler: str | None) -> int:
    """For this sitting: the study's own number or the default, or fewer if memory is short."""
    if _is_remote(definition, scheduler):
        warn_if_remote(definition.tune.together)
        return 1
    if (wanted := together_wanted(definition, workers)) == 1:
        return 1
    check = partial(_check, _largest_plan(definition), definition, workers or 1)
    return most_that_fit(wanted, check, "trials together")


def together_wanted(definition: Definition, workers: int | None) -> int:
    tune, base = definition.tune, definition.base
    is_timed = any(split_direction(one)[1] == "seconds" for one in tune.objective)
    if is_timed and tune.together == "auto":  # in one graph, each takes as long as all
        return 1
    at_once = math.ceil(n_search_jobs(definition) / _LEAST_WAVES)
    return together_for(tune.together, base, at_once, workers or default_workers(base))


def _workers_that_fit(definition: Definition) -> int:
    """The study's own number or the default, or fewer if memory is short."""
    wanted = definition.tune.workers or default_workers(definition.base)
    plan = _largest_plan(definition)
    _check(plan, definition, 1)
    return most_that_fit(wanted, partial(_check, plan, definition), "workers")


def _is_remote(definition: Definition, scheduler: str | None) -> bool:
    """A scheduler that is given for this sitting wins over the study's own."""
    return scheduler != "none" if scheduler else definition.is_remote


def _check(plan: Plan, definition: Definition, workers: int, together: int = 1) -> None:
    gpus = gpus_for(device_for_resuming(definition.base.device))
    for seeds, key, n_jobs in _stages(definition):
        in_each = min(together, math.ceil(n_jobs / workers))
        load = Load(seeds * in_each, key, min(workers, n_jobs), gpus)
        check_memory(plan.needs, plan.device, load)


def _stages(definition: Definition) -> Iterator[tuple[int, str, int]]:
    """The seeds of each job, the key that says so, and the number of jobs."""
    tune, confirm = definition.tune, definition.tune.confirm
    n_envs, n_jobs = definition.n_envs, n_search_jobs(definition)
    yield len(definition.base.seeds), "seeds", n_jobs
    if confirm.top and not tune.race:
        yield confirm.n_seeds, "tune.confirm.n_seeds", min(confirm.top * n_envs, n_jobs) + n_envs
    if confirm.top:
        yield confirm.n_test_seeds, "tune.confirm.n_test_seeds", 2 * n_envs


def _largest_plan(definition: Definition) -> Plan:
    """The untuned config, or the corner of the search space that needs the most memory."""
    device = device_for_resuming(definition.base.device)
    plans = [Plan(config, device) for config in definition.on_each_env(definition.base)]

    def size_with(params: dict[str, Any]) -> int:
        try:
            configs = definition.on_each_env(definition.config_for(params))
            plans.append(max((Plan(config, device) for config in configs), key=_size))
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
    return max(plans, key=_size)


def _size(plan: Plan) -> int:
    return sum(need.size for need in plan.needs)
