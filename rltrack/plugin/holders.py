"""Who held a name when a run began, since a plugin and a built-in may have the same one.

A run stores the names that plugins held. While it is resumed or its policy is loaded, each name
means what it meant then, whatever has been installed since.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

OWN_PACKAGE = "rltrack"

Holders: TypeAlias = Mapping[str, str]
"""The package behind each name that is a plugin's, as in `{"noise pink": "rltrack-example"}`."""

# 0.1.0 stored no holders, but it refused a name that a plugin shared with one of these.
_OWN_IN_0_1_0 = {
    "agent": "a2c ddpg ddqn dqn gac ppo sac td3",
    "buffer": "prioritized rollout uniform",
    "noise": "epsilon none normal ou",
    "logger": "console mlflow tensorboard visdom",
    "objective": "auc best final seconds steps_to_solve",
    "sampler": "cmaes gp grid qmc random tpe",
    "pruner": "halving hyperband median none",
}

_in_force: list[Holders | None] = []


@contextmanager
def names_as_held(holders: Holders | None) -> Iterator[None]:
    """For the whole process, loggers' threads included. None is for what 0.1.0 stored."""
    _in_force.append(holders)
    try:
        yield
    finally:
        _in_force.pop()


def holder_then(kind: str, name: str) -> str | None:
    """None if no stored run is at hand, or if it does not say."""
    if not _in_force:
        return None
    if (holders := _in_force[-1]) is None:
        return OWN_PACKAGE if name in _OWN_IN_0_1_0.get(kind, "").split() else None
    return holders.get(f"{kind} {name}", OWN_PACKAGE)
