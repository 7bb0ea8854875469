"""The trainer: it turns the loop, and calls each callback when that is due."""

import math
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from rltrack.core.callback import Observer
from rltrack.core.episode import Episode
from rltrack.engines.engine import Engine
from rltrack.training.group import Group
from rltrack.training.loop import advance
from rltrack.training.member import Member

_MOST_STEPS_UNSAVED = 10_000  # an episode may never end


class _Progressing(Protocol):
    @property
    def step(self) -> int: ...
    @property
    def total_steps(self) -> int: ...
    @property
    def is_running(self) -> bool: ...


RunT = TypeVar("RunT", bound=_Progressing)


class Schedule(Generic[RunT]):
    """The callbacks of one member or group. At every moment they are called in their order."""

    def __init__(self, run: RunT, callbacks: Sequence[Observer[RunT]]) -> None:
        self.run = run
        self._callbacks = callbacks
        self._usual_interval = max(min(run.total_steps // 100, 1000), run.total_steps // 1000, 1)

    def start(self) -> None:
        for callback in self._callbacks:
            callback.on_start(self.run)
        self._called_at = [self.run.step] * len(self._callbacks)
        self.soonest = 0.0
        """No callback is due before this step."""

    def announce(self, episode: Episode) -> None:
        for callback in self._callbacks:
            callback.on_episode(self.run, episode)

    def call_due(self) -> None:
        step = self.run.step
        if step >= self.soonest:
            self._call_those_due(step)
            self.soonest = min(map(self._due_at, range(len(self._callbacks))))
        if not self.run.is_running:
            self._call_those_due(math.inf)

    def end(self) -> None:
        for callback in self._callbacks:
            callback.on_end(self.run)

    def _call_those_due(self, by_step: float) -> None:
        step = self.run.step
        for index, callback in enumerate(self._callbacks):
            if self._called_at[index] < step and self._due_at(index) <= by_step:
                self._called_at[index] = step
                callback.on_interval(self.run)

    def _due_at(self, index: int) -> float:
        """Multiples of the interval, so that it does not matter where a run was resumed."""
        interval = self._callbacks[index].interval
        interval = self._usual_interval if interval is None else interval
        return (self._called_at[index] // interval + 1) * interval if interval else math.inf


class Trainer:
    """Trains members in step. Their configs may differ, as long as they fit one engine.

    trainer.start()
    trainer.train(until=interrupts.requested)
    trainer.end()
    """

    def __init__(
        self, engine: Engine, members: Sequence[Schedule[Member]], groups: Sequence[Schedule[Group]]
    ) -> None:
        self._engine = engine
        self._of_members = members
        self._members = [schedule.run for schedule in members]
        self._schedules: list[Schedule[Member] | Schedule[Group]] = [*members, *groups]

    def start(self) -> None:
        for schedule in self._schedules:
            schedule.start()
        self._running = [schedule for schedule in self._schedules if schedule.run.is_running]

    def train(self, until: Callable[[], object] = lambda: False) -> None:
        """Go on until every member has stopped, or `until`, which is asked between steps."""
        while self._running:
            self.follow_step(self._advance(self._members, until))
            if until():
                return

    def follow_step(self, ended: Sequence[list[Episode]]) -> None:
        """Call the callbacks, after a step in which each member has ended these episodes."""
        if self._engine.setup_seconds:
            self._discount_setup(self._members)
        for own, episodes in zip(self._of_members, ended, strict=True):
            for episode in episodes:
                own.announce(episode)
        for schedule in self._running:
            schedule.call_due()
        self._running = [schedule for schedule in self._running if schedule.run.is_running]

    def end(self) -> None:
        for own in self._of_members:
            own.end()
            own.run.write_metrics()
        for schedule in self._schedules[len(self._of_members) :]:
            schedule.end()

    def _advance(self, members: list[Member], until: Callable[[], object]) -> list[list[Episode]]:
        # Several members stay in step, since their envs may draw from one global generator.
        up_to = min([one.soonest for one in self._running]) if len(members) == 1 else 0
        return advance(members, self._engine, up_to, until)

    def _discount_setup(self, members: Sequence[Member]) -> None:
        """Whether the cache was warm must not show in a run's times."""
        for member in members:
            member.episode_log.discount_time(self._engine.setup_seconds)
        self._engine.setup_seconds = 0


class TurnTakingTrainer(Trainer):
    """For members that share one env: each has it for an episode, the one that is behind first.

    The groups' callbacks wait for the episode's end, where a checkpoint loses nothing.
    """

    def _advance(self, members: list[Member], until: Callable[[], object]) -> list[list[Episode]]:
        waiting = [own for own in self._of_members if own.run.is_running]
        turn = min(waiting, key=lambda own: (not own.run.envs.is_mid_episode, own.run.step))
        alone = [member if member is turn.run else None for member in members]
        for _ in range(_MOST_STEPS_UNSAVED):
            ended = advance(alone, self._engine)
            if any(ended) or not turn.run.is_running or until():
                break
            turn.call_due()
        return ended
