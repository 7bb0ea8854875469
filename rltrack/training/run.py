"""Running a job from start to end, and leaving its records with the true status."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from rltrack.core.logger import Status
from rltrack.core.registry import using_plugin_names
from rltrack.engines.devices import choose_device, process_set_up
from rltrack.envs.rendering import STUDIO
from rltrack.envs.watchdog import watched
from rltrack.errors import DiskFullError, RunFailedError, as_cause, explain, is_disk_full
from rltrack.system import interrupts
from rltrack.tracking.writer import Writers
from rltrack.training.assembly import Training
from rltrack.training.callbacks.stopping import Judge
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.group import Group
from rltrack.training.job import Job, JobResult


def run_job(job: Job, judge: Judge | None = None) -> JobResult:
    """Raises RunFailedError for any failure but a seed's divergence."""
    writers = None
    try:
        writers = job.open_writers()
        with process_for(job, writers.say) as device, ExitStack() as cleanup:
            job = job.model_copy(update={"device": device})
            training = Training(job, writers, cleanup, judge)
            training.trainer.train(until=interrupts.requested)
            if interrupts.requested():
                training.checkpoint()
                raise KeyboardInterrupt
            with STUDIO.kept_open():
                training.trainer.end()
        return finish(training.group)
    except KeyboardInterrupt:
        abandon(writers, "KILLED", "Interrupted.")
        raise
    except Exception as error:
        raise fail(writers, error)  # noqa: B904, since it has its cause


@contextmanager
def process_for(job: Job, say: Callable[[str], None]) -> Iterator[str]:
    """Set the process up to train `job`. Gives the device that it is dealt."""
    device = choose_device(job.device or job.config.device, job.slot)
    with (
        using_plugin_names(job.plugins),
        process_set_up(device, job.config.threads),
        watched(job.config.env, say),
    ):
        yield str(device)


def finish(group: Group) -> JobResult:
    job, writers = group.job, group.writers
    failures = [f"Seed {one.seed}: {one.failure}" for one in group.members if one.failure]
    endings = [(member.writer, member.failure) for member in group.members]
    if writers.parent:
        endings.append((writers.parent, "\n".join(failures)))
    if group.is_pruned and not failures:
        writers.tags({"rltrack.pruned": "true"})
        writers.summarize(pruned=True)
    for writer, failure in endings:
        writer.finish("FAILED" if failure else "KILLED" if group.is_pruned else "FINISHED", failure)
    writers.top.summarize(ended_at=job.total_steps)
    if not job.keeps_state:
        Checkpoints(job.folder).discard()
    return JobResult.of(writers.top.reader())


def fail(writers: Writers | None, error: Exception) -> RunFailedError:
    """Put `error` in the records. Returns it as the user should read it."""
    abandon(writers, "FAILED", "".join(traceback.format_exception(error)))
    failure = DiskFullError() if is_disk_full(error) else RunFailedError(explain(error))
    failure.__cause__ = as_cause(error)
    return failure


def abandon(writers: Writers | None, status: Status, reason: str) -> None:
    for writer in writers or ():
        with suppress(OSError):  # on a full disk, the run is later found dead instead
            writer.finish(status, reason)
