"""Counts so large that they can only be slips.

They are no bounds of the schema, which a stored run has to pass in order to open.
"""

from rltrack.config.schema import RunConfig
from rltrack.config.settings import dotted
from rltrack.errors import InputError

MOST_EPISODES = 10**6
MOST_FILMED = 10**4

_MOST = {
    "eval.episodes": MOST_EPISODES,
    "eval.test_episodes": MOST_EPISODES,
    "video.episodes": MOST_FILMED,
    "agent.gradient_steps": 10**7,
    "agent.n_epochs": 10**5,
}


def check_counts(config: RunConfig) -> None:
    values = dotted(config.model_dump())
    for key, most in _MOST.items():
        if isinstance(values.get(key), int):
            check_count(key, values[key], most)


def check_count(key: str, value: int, most: int) -> None:
    if value > most:
        raise InputError(f"{key} should be at most {most:,}, not {value:,}.")
