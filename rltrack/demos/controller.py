"""Playing episodes with a function or a trained policy, and keeping every step."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np

from rltrack.core.baselines import decode_observation
from rltrack.core.task import Arrays
from rltrack.demos.transitions import Demos, checked_action
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.errors import InputError, as_cause, explain
from rltrack.seeding import Purpose, episode_seeds

_OUTCOME = ("reward", "next_obs", "terminated", "truncated", "next_action_mask")
_MASK_ARGUMENTS = ("mask", "action_mask")


class Controller:
    """Calls a function from the env's own observations to its own actions, and checks each one.

    If it is an object with a `reset` method, that is called before each episode.
    """

    def __init__(self, function: Callable[..., Any], title: str, adapter: EnvAdapter) -> None:
        if isinstance(function, type) or not callable(function):
            raise InputError(
                f"As it is a {'class' if callable(function) else 'value'}, {title} cannot play. "
                "Give a function from an observation to an action, or an object that acts as one."
            )
        self._title, self._adapter = title, adapter
        self._of_streams = [function, *(deepcopy(function) for _ in range(1, adapter.n_streams))]
        self._mask_arguments = signature(function).parameters.keys() & _MASK_ARGUMENTS

    def play(self, count: int, max_steps: int) -> Demos:
        """The episodes' seeds are the same for every run, and apart from those of its tests."""
        episodes: list[Arrays] = []
        is_vector = self._adapter.ended is not None
        for number, seed in enumerate(episode_seeds(0, Purpose.DEMOS, count), 1):
            episodes += self._episode(seed, number, self._adapter.time_limit or max_steps)
            if is_vector and len(episodes) >= count:
                return Demos.of(episodes[:count])
        return Demos.of(episodes)

    def _episode(self, seed: int, number: int, limit: int) -> list[Arrays]:
        """That of each stream. Only its first counts, or short ones would be favored."""
        adapter = self._adapter
        adapter.reset(seed)
        for function in self._of_streams:
            if hasattr(function, "reset"):
                _call(f"Before episode {number}, {self._title}", function.reset)
        steps: dict[int, list[Arrays]] = defaultdict(list)
        decisions: dict[int, Arrays] = {}
        ended: set[int] = set()
        for tick in range(1, limit + 1):
            who = f"At step {tick:,} of episode {number}, {self._title}"
            actions = adapter.plain_actions()  # for the streams that have ended, and go on
            for stream in sorted(set(adapter.deciding) - ended):
                decisions[stream] = self._decide(stream, who)
                actions[stream] = decisions[stream]["action"]
            for stream in set(adapter.step(actions)) - ended:
                outcome = self._read(stream, _OUTCOME)
                if not np.isfinite(outcome["reward"]):
                    raise InputError(f"{who} got the reward {outcome['reward']}.")
                steps[stream].append(decisions[stream] | outcome)
                if outcome["terminated"] or outcome["truncated"]:
                    ended.add(stream)
            if adapter.is_over or len(ended) == adapter.n_streams:
                break
        return [
            {name: np.array([step[name] for step in own]) for name in own[0]}
            for _, own in sorted(steps.items())
        ]

    def _decide(self, stream: int, who: str) -> Arrays:
        adapter, seen = self._adapter, self._read(stream, ("obs", "action_mask"))
        obs = decode_observation(adapter.observations.space, seen["obs"].copy())
        mask = seen["action_mask"].copy() if adapter.has_masks else None
        given = {} if mask is None else dict.fromkeys(self._mask_arguments, mask)
        action = _call(who, self._of_streams[stream], obs, **given)
        return seen | {"action": checked_action(adapter.actions, action, mask, who)}

    def _read(self, stream: int, names: tuple[str, ...]) -> Arrays:
        columns = self._adapter.columns
        return {name: columns[name][stream].copy() for name in names if name in columns}


def _call(who: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise InputError(f"{who} failed: {explain(error)}") from as_cause(error)
