"""The keys under `tune`."""

from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import BeforeValidator

from rltrack.config.constraints import read_constraints
from rltrack.config.schema import MAX_SEEDS, parse_duration
from rltrack.config.secrets import Storable
from rltrack.config.yaml_io import KeyPath
from rltrack.core.options import Options, option, parse_number

MOST_TRIALS = 10**6

Aggregate: TypeAlias = Literal["mean", "median", "iqm"]

_MOST_TOGETHER = 1024


def _read_together(value: Any) -> Any:
    """Pydantic would give a complaint for each of the two forms."""
    if isinstance(value, str):
        value = parse_number(value) or value.lower()
    if value == "auto" or (type(value) is int and 1 <= value <= _MOST_TOGETHER):
        return value
    raise ValueError(f"should be auto or a number from 1 to {_MOST_TOGETHER:,}")


Together: TypeAlias = Annotated[int | Literal["auto"], BeforeValidator(_read_together)]


class ConfirmConfig(Options):
    top: int = option(
        3, "Best trials to retrain (2 in a race); 0 skips the confirmation and the test", ge=0
    )
    n_seeds: int = option(
        5, "Fresh seeds on which the winner is chosen; in a race, up to 7", gt=0, le=MAX_SEEDS
    )
    n_test_seeds: int = option(10, "Seeds on which the winner is tested", gt=0, le=MAX_SEEDS)


class TuneConfig(Storable):
    _path: ClassVar[KeyPath] = ("tune",)

    race: bool | None = option(None, "Race the configs; null races unless `seeds` is set")
    budget: int | None = option(
        None,
        "Full runs to spend before the test; 60 in a race without `trials`",
        gt=0,
        le=MOST_TRIALS,
    )
    trials: int | None = option(
        None, "The total number of trials; 20 without a race or a `budget`", gt=0, le=MOST_TRIALS
    )
    seed: int = option(0, "Seed of the sampler", ge=0, lt=2**31)
    timeout: Annotated[Any, BeforeValidator(parse_duration)] = option(
        None, "No trial starts after this long, such as 30m or 2h"
    )
    objective: list[str] = option(
        ["final"],
        "An objective's name, a metric or ./file.py:function, or a list; min: before it minimizes",
        min_length=1,
    )
    constraints: Annotated[list[str], BeforeValidator(read_constraints)] = option(
        [], "Bounds on logged metrics that the winner must keep, such as test/cost<=1"
    )
    aggregate: Aggregate = option("mean", "How seeds' scores are combined")
    sampler: str = option("tpe", "A sampler's name, or ./file.py:function; gp in a race")
    pruner: str = option(
        "median",
        "A pruner's name or ./file.py:function; the default depends on race and objective",
    )
    space: dict[str, Any] = option({}, "A range for each key; empty uses the built-in ranges")
    tries: list[Any] = option([], "Configs of your own to try first, each as keys and values")
    envs: list[str] = option([], "The envs, if there are several; filled in from `env: A,B`")
    confirm: ConfirmConfig = ConfirmConfig()
    workers: int | None = option(
        None, "Processes; null is one per core, at most 4 per GPU", gt=0, le=1024
    )
    together: Together = option("auto", "Trials that a worker trains at once; auto is 1 on a CPU")
    storage: str | None = option(
        None, "Optuna's database URL; null is optuna.db in the home folder"
    )
    scheduler: str | None = option(None, "slurm, or a Dask scheduler's address; null runs here")
