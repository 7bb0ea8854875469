"""Running a job from start to end, and leaving its records with the true status."""

import traceback
from contextlib import ExitStack, suppress

from rltrack.engines.devices import choose_device, process_set_up
from rltrack.envs.studio import STUDIO
from rltrack.errors import DiskFullError, RunFailedError, as_cause, explain, is_disk_full
from rltrack.plugin.logger import Status
from rltrack.tracking.writer import RunWriter
from rltrack.training.cohort import Cohort, Judge
from rltrack.training.job import Job
from rltrack.training.wrap_up import wrap_up


def run_job(job: Job, judge: Judge | None = None) -> None:
    """Results are in the records. Raises RunFailedError for any failure but a seed's divergence."""
    writers: list[RunWriter] = []
    try:
        parent, seed_writers = job.open_writers()
        writers = [*seed_writers, *([parent] if parent else [])]
        device = choose_device(job.device or job.config.device, job.slot)
        job = job.model_copy(update={"device": str(device)})
        with process_set_up(device, job.config.threads), ExitStack() as stack:
            cohort = Cohort(job, parent, seed_writers, stack)
            was_completed = cohort.train(judge)
            _conclude(cohort)
        _finish(cohort, was_completed)
    except KeyboardInterrupt:
        _abandon(writers, "KILLED", "Interrupted.")
        raise
    except Exception as error:
        _abandon(writers, "FAILED", traceback.format_exc())
        if is_disk_full(error):
            raise DiskFullError from error
        raise RunFailedError(explain(error)) from as_cause(error)


def _conclude(cohort: Cohort) -> None:
    if cohort.job.keeps_state:
        cohort.checkpoint()
    cohort.note_engine()
    with STUDIO.kept_open():
        cohort.log_means([wrap_up(seed) for seed in cohort.seeds])
    cohort.plot()


def _finish(cohort: Cohort, was_completed: bool) -> None:
    failures = [f"Seed {seed.seed}: {seed.failure}" for seed in cohort.seeds if seed.failure]
    endings = [(seed.writer, seed.failure) for seed in cohort.seeds]
    if cohort.parent:
        endings.append((cohort.parent, "\n".join(failures)))
    for writer, failure in endings:
        if not (was_completed or failures):
            writer.tags({"rltrack.pruned": "true"})
            writer.summarize(pruned=True)
        writer.finish("FAILED" if failure else "FINISHED" if was_completed else "KILLED", failure)
    endings[-1][0].summarize(ended_at=cohort.job.total_steps)
    if not cohort.job.keeps_state:
        cohort.checkpoints.discard()


def _abandon(writers: list[RunWriter], status: Status, reason: str) -> None:
    for writer in writers:
        with suppress(OSError):  # on a full disk, the run is later found dead instead
            writer.finish(status, reason)
