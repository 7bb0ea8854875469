"""The job runner: it starts and ends a training job, and gives its records their true status."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from rltrack.core.logger import Status
from rltrack.core.registry import using_plugin_names
from rltrack.core.tags import Tag
from rltrack.engines.cpu import second_core
from rltrack.engines.devices import choose_device, process_set_up
from rltrack.envs.rendering import RENDERER
from rltrack.envs.watchdog import watched
from rltrack.errors import DiskFullError, RunFailedError, as_cause, explain, is_disk_full
from rltrack.execution.job import JobResult, ShouldContinue
from rltrack.execution.run_job import result_of
from rltrack.system import interrupts
from rltrack.tracking.writer import Writers
from rltrack.training.assembly import Training
from rltrack.training.job import TrainingJob


def run_job(job: TrainingJob, should_continue: ShouldContinue | None = None) -> JobResult:
    """Train one job in this process. Raises RunFailedError for any failure but a divergence."""
    runner = JobRunner(job)
    try:
        writers = runner.open_records()
        with set_up_process(job, writers.say) as device, runner.cleanup:
            runner.start(device, should_continue)
            runner.training.trainer.train(until=interrupts.requested)
            if interrupts.requested():
                runner.training.checkpoint()
                raise KeyboardInterrupt
            return runner.finish()
    except KeyboardInterrupt:
        runner.close_records("KILLED", "Interrupted.")
        raise
    except Exception as error:
        raise runner.fail(error)  # noqa: B904, since it has its cause


@contextmanager
def set_up_process(job: TrainingJob, say: Callable[[str], None]) -> Iterator[str]:
    """Set the process's plugins, threads and watchdog for `job`. Gives the device to train on."""
    device = choose_device(job.device or job.config.device, job.slot)
    with (
        using_plugin_names(job.plugins),
        process_set_up(device, job.config.threads),
        watched(job.config.env, say),
        second_core.helping(),
    ):
        yield str(device)


class JobRunner:
    """One attempt at a job: `open_records`, `start`, train, and then `finish` or `fail`.

    `run_job` takes one job through these steps, and `concurrent.py` several at once.
    """

    training: Training

    def __init__(self, job: TrainingJob) -> None:
        self.job = job
        self.writers: Writers | None = None
        self.cleanup = ExitStack()
        """Closes its envs."""

    def open_records(self) -> Writers:
        self.writers = self.job.open_writers()
        return self.writers

    def start(self, device: str, should_continue: ShouldContinue | None) -> None:
        """From the latest checkpoint, if there is one."""
        assert self.writers
        self.job = self.job.model_copy(update={"device": device})
        self.training = Training(self.job, self.writers, self.cleanup, should_continue)

    def finish(self) -> JobResult:
        """Once training has stopped: test, film and plot, and write how each seed has ended."""
        with self.cleanup, RENDERER.kept_open():
            self.training.trainer.end()
        group, writers = self.training.group, self.training.group.writers
        failures = [f"Seed {one.seed}: {one.failure}" for one in group.members if one.failure]
        endings = [(member.writer, member.failure) for member in group.members]
        if writers.parent:
            endings.append((writers.parent, "\n".join(failures)))
        if group.is_pruned and not failures:
            writers.tags({Tag.PRUNED: "true"})
            writers.summarize(pruned=True)
        status: Status = "KILLED" if group.is_pruned else "FINISHED"
        for writer, failure in endings:
            writer.finish("FAILED" if failure else status, failure)
        writers.top.summarize(ended_at=self.job.total_steps)
        if not self.job.keeps_state:
            self.job.discard_state()
        return result_of(writers.top.reader())

    def fail(self, error: Exception) -> RunFailedError:
        """Put `error` in the records. Returns it as the user should read it."""
        self.close_records("FAILED", "".join(traceback.format_exception(error)))
        failure = DiskFullError() if is_disk_full(error) else RunFailedError(explain(error))
        failure.__cause__ = as_cause(error)
        return failure

    def close_records(self, status: Status, reason: str) -> None:
        """Of a job that has not run to its end."""
        for writer in self.writers or ():
            with suppress(OSError):  # on a full disk, the run is later found dead instead
                writer.finish(status, reason)
