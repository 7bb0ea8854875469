"""A group: the members of one job, which are saved, averaged and pruned together."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from rltrack.engines.engine import Engine
from rltrack.tracking.writer import Writers
from rltrack.training.job import TrainingJob
from rltrack.training.member import Member


class Group:
    def __init__(
        self, job: TrainingJob, writers: Writers, members: Sequence[Member], engine: Engine
    ) -> None:
        self.job, self.writers, self.members, self.engine = job, writers, members, engine
        self.plan = members[0].plan
        self.total_steps = job.total_steps
        self.is_pruned = False

    @property
    def step(self) -> int:
        """How far the slowest running member has come."""
        running = [member.step for member in self.members if member.is_running]
        return min(running) if running else max(member.step for member in self.members)

    @property
    def is_running(self) -> bool:
        return any(member.is_running for member in self.members)

    def prune(self) -> None:
        self.is_pruned = True
        for member in self.members:
            member.is_running = False
            if not self.job.keeps_pruned:
                member.best = None  # which leaves nothing to save, test or film

    def log_means(self, by_member: Iterable[Mapping[str, float]]) -> None:
        """Give the parent record, if there is one, the mean of each metric."""
        rows = list(by_member)
        keys = dict.fromkeys(key for row in rows for key in row)
        if self.writers.parent and keys:
            means = {key: fmean(row[key] for row in rows if key in row) for key in keys}
            self.writers.parent.metrics(self.step, means)
