"""Drawing a group's plots, now and then and at the end."""

import time

from rltrack.plugin.callback import Observer
from rltrack.tracking.plots import log_plots
from rltrack.training.group import Group

_SECONDS_BETWEEN_PLOTS = 120  # for each member, since each has plots of its own


class Plots(Observer[Group]):
    def on_start(self, run: Group) -> None:
        self._drawn_at = time.monotonic()

    def on_interval(self, run: Group) -> None:
        n_members = len(run.members) * run.job.together
        is_stale = time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_PLOTS * n_members
        if is_stale and run.is_running:
            self.on_end(run)

    def on_end(self, run: Group) -> None:
        if run.is_pruned and not run.job.keeps_pruned:
            return
        window, threshold = run.plan.config.stop.window, run.plan.threshold
        for member in run.members:
            member.episode_log.flush()
            log_plots(member.writer, [member.writer.reader()], window, threshold)
        if parent := run.writers.parent:
            log_plots(parent, parent.reader().children(), window, threshold)
        self._drawn_at = time.monotonic()
