"""Ending early: by the rules under `stop`, or by a study's pruner."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from rltrack.config.schema import StopConfig
from rltrack.core.callback import Observer
from rltrack.core.episode import Episode
from rltrack.training.group import Group
from rltrack.training.member import Member

Judge: TypeAlias = Callable[[int, Sequence[Member]], bool]
"""Asked after each evaluation, with its number, whether training should go on."""


class Stopping(Observer[Member]):
    def __init__(self, rules: StopConfig) -> None:
        self._rules = rules

    def on_start(self, run: Member) -> None:
        if self._rules.solved and run.episode_log.solved:
            run.stop("it has solved the env.")
        if self._rules.episodes and run.episode_log.count >= self._rules.episodes:
            run.stop(f"it has played its {self._rules.episodes:,} episodes.")

    def on_episode(self, run: Member, episode: Episode) -> None:
        self.on_start(run)


class Pruning(Observer[Group]):
    interval: int

    def __init__(self, judge: Judge, every: int) -> None:
        self._judge = judge
        self.interval = every

    def on_start(self, run: Group) -> None:
        self._asked = self._number(run)

    def on_interval(self, run: Group) -> None:
        if self._number(run) > self._asked:
            self._asked = self._number(run)
            if not self._judge(self._asked, run.members):
                run.prune()

    def _number(self, run: Group) -> int:
        return self.interval and run.step // self.interval
