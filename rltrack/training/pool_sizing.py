"""How many workers training gets, and how many jobs each of them trains at once."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress

from rltrack.commands.resources import gpus_of
from rltrack.config.command import CommandConfig, Config
from rltrack.config.tune_schema import Together
from rltrack.engines.devices import device_for_resuming, gpus_for, n_cores
from rltrack.execution.local import LocalPool
from rltrack.execution.pool import Pool
from rltrack.training.job import can_share_a_worker
from rltrack.training.memory import TooLargeError

# A worker leaves its GPU idle while it steps envs, evaluates, plots and films.
_WORKERS_A_GPU = 4
# By then a worker spends longer on its members' envs than a GPU does on their updates.
_MEMBERS_A_WORKER = 32


def local_pool(config: Config, workers: int | None, together: int = 1) -> Pool:
    """For jobs that train configs like this one."""
    device = device_for_resuming(config.device)
    return LocalPool(workers or default_workers(config), device, together)


def default_workers(config: Config) -> int:
    """One a core, but only a few for each GPU."""
    if isinstance(config, CommandConfig):
        gpus = len(gpus_of(config.device))
    elif config.env.exclusive:
        return 1
    else:
        gpus = gpus_for(device_for_resuming(config.device))
    on_cores = max(n_cores() // (config.threads or 1), 1)
    return max(min(on_cores, _WORKERS_A_GPU * gpus), gpus) if gpus else on_cores


def together_for(asked: Together, config: Config, n_jobs: int, n_workers: int) -> int:
    """`auto` spreads `n_jobs` over the workers of a GPU. A CPU gains nothing by it."""
    if isinstance(config, CommandConfig):
        return 1
    if asked != "auto":
        return asked if asked > 1 and can_share_a_worker(config) else 1
    has_batches = config.engine != "eager" and gpus_for(device_for_resuming(config.device))
    if not (has_batches and can_share_a_worker(config)):
        return 1
    return max(min(_MEMBERS_A_WORKER // len(config.seeds), math.ceil(n_jobs / n_workers)), 1)


def most_that_fit(wanted: int, check: Callable[[int], None], what: str) -> int:
    """The most for which `check` raises no TooLargeError, down to one. Fewer get a warning."""

    def fits(count: int) -> bool:
        with suppress(TooLargeError):
            check(count)
            return True
        return False

    if (fitting := next(filter(fits, range(wanted, 1, -1)), 1)) < wanted:
        logging.getLogger("rltrack").warning(
            "Warning: there is memory for only %d of %d %s.", fitting, wanted, what
        )
    return fitting


def warn_if_remote(asked: Together) -> None:
    if asked not in ("auto", 1):
        logging.getLogger("rltrack").warning(
            "Warning: `together` is for this machine. On a cluster each job trains apart."
        )
