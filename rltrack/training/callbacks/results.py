"""What a job shows of itself: its best weights as it learns, and then a score, videos, a model."""

import time

from rltrack.analysis.run_score import is_cut, score_of
from rltrack.plugin.callback import Observer
from rltrack.plugin.episode import cut_tag
from rltrack.policies.checkpoints import choose_checkpoint
from rltrack.policies.mlflow_model import log_model
from rltrack.policies.policy import save_snapshot
from rltrack.tracking.plots import optional
from rltrack.tracking.videos import log_median_videos
from rltrack.training.group import Group

_BEST = "checkpoints/best.pt"
_SECONDS_APART_IN_A_STUDY = 60  # its many short trials would keep the loggers busy


class BestWeights(Observer[Group]):
    """Logs each member's best.pt as it improves, so that it can be tried while training goes on."""

    def __init__(self, every: int) -> None:
        self.interval = every
        self._logged_steps: dict[int, int] = {}
        self._logged_at = time.monotonic()

    def on_interval(self, run: Group) -> None:
        is_due = time.monotonic() > self._logged_at + _SECONDS_APART_IN_A_STUDY
        if run.is_running and (run.job.keeps_state or is_due):
            self.log(run)

    on_start = on_interval

    def log(self, group: Group) -> None:
        for member in group.members:
            if member.best and member.best["step"] != self._logged_steps.get(member.seed):
                save_snapshot(member.best, member.writer.folder / _BEST)
                member.writer.artifact(_BEST)
                self._logged_steps[member.seed] = member.best["step"]
        self._logged_at = time.monotonic()


class Results(Observer[Group]):
    def on_end(self, run: Group) -> None:
        top = run.writers.top.reader()
        if run.writers.parent:
            log_median_videos(run.writers.parent, top.children())
            if any(member.episode_log.was_evaluation_cut for member in run.members):
                run.writers.parent.tags(cut_tag(is_cut(top)))
        if run.job.keeps_state and (score := score_of(top)) is not None:  # not a study's part
            run.writers.top.metrics(run.step, {"score": score})
            with optional(run.writers.top, "the MLflow model"):
                # Exporting takes seconds, so it is done only for a logger that has a use for it.
                loggers = [] if run.plan.agent.is_baseline else run.job.config.loggers
                if any(one.load("logger")[0].takes_models for one in loggers):
                    log_model(run.writers.top, choose_checkpoint(top, "best"))
