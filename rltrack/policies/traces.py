"""Every step of an episode, recorded while it is scored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from rltrack.envs.adapters.base import EnvAdapter
from rltrack.errors import RunFailedError

if TYPE_CHECKING:
    import pandas as pd

_MOST_INFO_NUMBERS = 200  # an `info` may hold a picture, or name its keys after its steps


@dataclass(frozen=True, eq=False)
class Trace:
    """One episode."""

    columns: dict[str, np.ndarray]
    """They have a row for each step of each agent."""
    seen: np.ndarray
    """At each tick, a hash of what each stream saw."""
    actions: np.ndarray
    """At each tick, what the policy gave for each stream."""


class _Step(NamedTuple):
    tick: int
    obs: np.ndarray
    stream: int
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Recorder:
    """Steps an adapter that has just been reset, and notes what happens."""

    def __init__(self, adapter: EnvAdapter) -> None:
        self._adapter, self._is_vector = adapter, adapter.ended is not None
        self._places = adapter.observations.places_outside_images()
        self._seen: list[list[int]] = []
        self._actions: list[np.ndarray] = []
        self._decided: dict[int, tuple[int, np.ndarray]] = {}
        self._n_ended = [0] * adapter.n_streams
        self._steps: dict[tuple[int, int], list[_Step]] = defaultdict(list)

    def step(self, actions: np.ndarray) -> Sequence[int]:
        adapter, columns = self._adapter, self._adapter.columns
        for stream in adapter.deciding:  # in Unity, its outcome may come some ticks later
            self._decided[stream] = len(self._seen), columns["obs"][stream].take(self._places)
        self._seen.append(_hashes(columns["obs"]))
        self._actions.append(actions.copy())
        moved = adapter.step(actions)
        for stream in filter(self._decided.__contains__, moved):
            reward, terminated, truncated = (
                columns[name].item(stream) for name in ("reward", "terminated", "truncated")
            )
            info = dict(_numbers_in(adapter.info_of(stream), "info"))
            steps = self._steps[(stream, self._n_ended[stream]) if self._is_vector else (0, 0)]
            steps.append(_Step(*self._decided[stream], stream, reward, terminated, truncated, info))
            self._n_ended[stream] += terminated or truncated
        return moved

    def trace(self, copy: int = 0, number: int = 0) -> Trace | None:
        """A vector env has several copies, and each plays one episode after another."""
        adapter = self._adapter
        if not (steps := self._steps[copy, number]):
            return None
        ticks, obs, streams, rewards, terminated, truncated, infos = map(
            np.array, zip(*steps, strict=True)
        )
        lasts = list({stream: row for row, stream in enumerate(streams)}.values())
        truncated[lasts] |= ~terminated[lasts]  # if the env has not ended it, it was cut
        span = slice(ticks[0], ticks[-1] + 1) if self._is_vector else slice(0, None)
        own = [copy] if self._is_vector else slice(None)
        taken = np.array([self._actions[step.tick][step.stream] for step in steps])
        keys = islice(dict.fromkeys(key for info in infos for key in info), _MOST_INFO_NUMBERS)
        columns = {
            "step": ticks - span.start,
            "reward": rewards,
            "terminated": terminated,
            "truncated": truncated,
            **({"agent": np.array(adapter.agents)[streams]} if adapter.agents else {}),
        }
        parts = adapter.observations.decode(obs) | {"action": adapter.actions.decode_batch(taken)}
        for name, rows in parts.items():
            columns |= _by_place(name, rows)
        columns |= {key: np.array([info.get(key, np.nan) for info in infos]) for key in keys}
        seen, actions = np.array(self._seen[span], np.uint64), np.array(self._actions[span])
        return Trace(columns, seen[:, own], actions[:, own])


class Replay:
    """Acts as in a trace, for as long as the env shows what it showed then."""

    def __init__(self, trace: Trace) -> None:
        self._ticks = zip(trace.seen.tolist(), trace.actions, strict=True)

    def __call__(self, obs: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        seen, actions = next(self._ticks)
        if _hashes(obs[: len(seen)]) != seen:
            raise RunFailedError(
                "The env does not repeat an episode from its seed and actions, so the video would "
                "not show those that were scored. The trace and the plot do."
            )
        return np.resize(actions, (len(obs), *actions.shape[1:]))  # a vector env's first is filmed


def trace_frame(traces: Mapping[int, Trace | None]) -> "pd.DataFrame":
    """One table, from each episode's trace by its number."""
    import pandas as pd

    frames = [pd.DataFrame({"episode": n, **one.columns}) for n, one in traces.items() if one]
    return pd.concat(frames, ignore_index=True)


def _hashes(obs: np.ndarray) -> list[int]:
    return [xxh3_64_intdigest(row.tobytes()) for row in obs]


def _by_place(name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    """A column for each number of a row, such as `obs.goal.0`. A single one keeps the name."""
    flat = rows.reshape(len(rows), -1)
    if flat.shape[1] == 1:
        return {name: flat[:, 0]}
    places = (".".join(map(str, [name, *place])) for place in np.ndindex(rows.shape[1:]))
    return dict(zip(places, flat.T, strict=True))


def _numbers_in(value: Any, name: str, depth: int = 4) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_INFO_NUMBERS:
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, int | float):
        yield name, value
    elif isinstance(value, Mapping | list | tuple) and depth and len(value) <= _MOST_INFO_NUMBERS:
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _numbers_in(part, f"{name}.{key}", depth - 1)
