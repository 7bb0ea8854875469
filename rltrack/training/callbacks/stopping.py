"""Ending early: by the rules under `stop`, or by a study's pruner.

A new rule under `stop` is a field of `StopConfig` (config/schema.py) and a check in `Stopping`. A
rule with options or state of its own is a plugin callback, like `early_stop` in rltrack_builtin.
"""

from rltrack.config.schema import StopConfig
from rltrack.core.callback import Observer
from rltrack.core.episode import Episode
from rltrack.execution.job import IntermediateResult, ShouldContinue
from rltrack.training.group import Group
from rltrack.training.member import Member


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
    """Asks after each evaluation whether training should go on."""

    interval: int

    def __init__(self, should_continue: ShouldContinue, every: int) -> None:
        self._should_continue = should_continue
        self.interval = every

    def on_start(self, run: Group) -> None:
        self._asked = self._number(run)

    def on_interval(self, run: Group) -> None:
        if self._number(run) > self._asked:
            self._asked = self._number(run)
            evaluations = [member.evaluations for member in run.members]
            report = IntermediateResult(number=self._asked, evaluations=evaluations)
            # One failed seed fails the job, whatever the others go on to do.
            if any(member.failure for member in run.members) or not self._should_continue(report):
                run.prune()

    def _number(self, run: Group) -> int:
        return self.interval and run.step // self.interval
