"""How many jobs a worker trains at once."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress

from rltrack.config.schema import RunConfig
from rltrack.config.tune_schema import Together
from rltrack.engines.devices import device_for_resuming, gpus_for
from rltrack.errors import InputError
from rltrack.training.memory import TooLargeError

# By then a worker spends longer on its members' envs than a GPU does on their updates.
_MEMBERS_A_WORKER = 32


def can_share_a_worker(config: RunConfig) -> bool:
    """Not if its env allows one instance, or its agent has no graph to share."""
    try:
        parts = [config.agent.load("agent")[0]]
        if encoder := config.agent.chosen_encoder():
            parts.append(encoder.load("encoder")[0])
    except InputError:  # which is for the job to report
        return False
    return not config.env.exclusive and all(part.traceable for part in parts)


def shape_of(config: RunConfig) -> tuple[object, ...]:
    """Jobs that agree in this are likely to share graphs. Only their worker can be sure."""
    options = config.agent.model_dump().items()
    return config.env.id, *((key, value) for key, value in options if not isinstance(value, float))


def together_for(asked: Together, config: RunConfig, n_jobs: int, n_workers: int) -> int:
    """`auto` spreads `n_jobs` over the workers of a GPU. A CPU gains nothing by it."""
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
