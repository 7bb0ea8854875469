"""One seed's training episodes: the monitor file, the rolling return, and solving the env."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

from rltrack.config.schema import StopConfig
from rltrack.core.episode import SUCCESS, named_for_logging
from rltrack.core.tags import solved_tags
from rltrack.storage.monitor_writer import MonitorWriter, check_length
from rltrack.storage.record import EPISODES
from rltrack.tracking.writer import RunWriter

MOST_POINTS = 10_000
"""Of one metric. The monitor file has every episode."""

_EXTREMES = {"lowest_return": min, "highest_return": max}  # among the agents of one episode


class EpisodeLog:
    """Call `start` before `add`, and after `load_state_dict` when resuming."""

    def __init__(
        self,
        writer: RunWriter,
        stop: StopConfig,
        threshold: float | None,
        total_steps: int,
        log_metrics: Callable[[int, Mapping[str, float]], None] | None = None,
    ) -> None:
        self.count = 0
        self.solved: dict[str, int] | None = None
        """The episode and the step at which the env was first solved."""
        self.longest = 0
        """The length of the longest episode, below which evaluation cuts none."""
        self.was_evaluation_cut = False
        self._writer = writer
        self._log_metrics = log_metrics or writer.metrics
        self._stop = stop
        self._threshold = threshold
        self._spacing = total_steps / MOST_POINTS
        self._window: deque[float] = deque(maxlen=stop.window)
        self._successes: deque[float] = deque(maxlen=stop.window)
        self._next_point = 0.0
        self._kept_bytes: int | None = None
        self._began = time.monotonic()
        self._n_sharing, self._shared_since, self._own_before = 1, 0.0, 0.0

    def start(self, env_id: str, n_agents: int = 1) -> None:
        start_time = self._writer.reader().info.start_time
        path = self._writer.folder / EPISODES
        self._extremes = _EXTREMES if n_agents > 1 else {}
        check_length(path, self._kept_bytes or 0)
        keep_rows = self.count if self._kept_bytes else None
        self._monitor = MonitorWriter(path, env_id, start_time, keep_rows=keep_rows)

    @property
    def seconds(self) -> float:
        """Time spent running, without compiling and the pauses before a resume."""
        return time.monotonic() - self._began

    @property
    def own_seconds(self) -> float:
        return self._own_before + (self.seconds - self._shared_since) / self._n_sharing

    def share_time(self, n_seeds: int) -> None:
        """From now on, so many seeds train in each second."""
        if n_seeds != self._n_sharing:
            self._own_before, self._shared_since = self.own_seconds, self.seconds
            self._n_sharing = n_seeds

    def discount_time(self, seconds: float) -> None:
        self._began += seconds

    @property
    def rolling_return(self) -> float | None:
        return sum(self._window) / len(self._window) if self._window else None

    @property
    def rolling_success(self) -> float | None:
        return fmean(self._successes) if self._successes else None

    def add(
        self, returns: list[float], length: int, step: int, info: Mapping[str, float] | None = None
    ) -> None:
        """Log an episode that ended at `step`. Its score is the mean of its streams' returns."""
        score = sum(returns) / len(returns)
        self.count += 1
        self.longest = max(self.longest, length)
        self._window.append(score)
        extras = {name: pick(returns) for name, pick in self._extremes.items()}
        extras |= named_for_logging(info or {})
        if SUCCESS in extras or self._successes:  # some envs speak of it only when it is reached
            self._successes.append(extras.setdefault(SUCCESS, 0.0))
        self._monitor.write(score, length, self.seconds, step, extras)
        rolling = sum(self._window) / len(self._window)
        if step >= self._next_point:
            self._next_point = step + self._spacing
            values = {"episode_return": score, "episode_length": length, "rolling_return": rolling}
            values |= extras
            if (success := self.rolling_success) is not None:
                values["rolling_success"] = success
            self._log_metrics(step, {f"train/{key}": value for key, value in values.items()})
        if not self.solved and self._solves(rolling, score):
            self.solved = {"episode": self.count, "step": step}
            self._tag_solved()
            self._writer.note(f"Solved at episode {self.count}, step {step}.")

    def flush(self) -> int:
        return self._monitor.flush()

    def close(self) -> None:
        self._monitor.close()
        self._writer.artifact(EPISODES)
        self._tag_solved()  # again, since a retraction may have taken the tags with it

    def state_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "solved": self.solved,
            "longest": self.longest,
            "was_evaluation_cut": self.was_evaluation_cut,
            "window": list(self._window),
            "successes": list(self._successes),
            "next_point": self._next_point,
            "bytes": self.flush(),
            "seconds": self.seconds,
            "own_seconds": self.own_seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count, self.solved = state["count"], state["solved"]
        self.longest = state["longest"]
        self.was_evaluation_cut = state["was_evaluation_cut"]
        self._window.extend(state["window"])
        self._successes.extend(state["successes"])
        self._next_point, self._kept_bytes = state["next_point"], state["bytes"]
        self._began = time.monotonic() - state["seconds"]
        self._shared_since, self._own_before = state["seconds"], state["own_seconds"]

    def _tag_solved(self) -> None:
        if self.solved:
            self._writer.tags(solved_tags(self.solved))

    def _solves(self, rolling: float, latest: float) -> bool:
        if self._threshold is None or len(self._window) < self._stop.window:
            return False
        lowest = min(rolling, latest) if self._stop.last_episode else rolling
        return lowest >= self._threshold
