"""The job that runs a script for one seed, and reads its results while it runs."""

import shutil
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

from pydantic import Field

from rltrack.commands.output import Printed, Saved
from rltrack.commands.own_logs import OwnLogs
from rltrack.commands.resources import variables_for
from rltrack.commands.results import DivergedError, Results
from rltrack.config.command import CommandConfig
from rltrack.config.command_words import join_command, module_place
from rltrack.core.references import COPIES
from rltrack.core.tags import Tag
from rltrack.errors import (
    DiskFullError,
    InputError,
    RunFailedError,
    as_cause,
    explain,
    is_disk_full,
)
from rltrack.execution.job import IntermediateResult, JobResult, ShouldContinue
from rltrack.execution.pool import Assignment
from rltrack.execution.run_job import RunJob, result_of
from rltrack.execution.seeds import seed_assignments
from rltrack.log_formats.returns import WINDOW
from rltrack.system import crashes, interrupts
from rltrack.system.supervisor import Program, ProgramState
from rltrack.text import duration
from rltrack.tracking.artifacts import LOG_PLOTS, is_switched_on, log_plots, switches
from rltrack.tracking.joined import JOINED, RUN_FOLDER
from rltrack.tracking.writer import RunWriter

OWN_FOLDER = "artifacts"
"""What `{dir}` stands for, in the seed's folder."""

_SECONDS_BETWEEN_READS = 0.25
_SECONDS_BETWEEN_SAVES = 10


class CommandJob(RunJob, frozen=True):
    config: CommandConfig
    working_folder: Path = Field(default_factory=Path.cwd)
    stored_files: dict[str, str] = Field(default_factory=lambda: dict(COPIES))
    """The copies to run in place of the user's files, with --stored-code."""

    preload = (__name__,)

    def assignments(
        self,
        on_end: Callable[[JobResult], None],
        on_report: ShouldContinue | None = None,
        *,
        is_retried: bool = False,
    ) -> Iterator[Assignment]:
        return seed_assignments(self, on_end, on_report, is_retried=is_retried)

    def variables(self) -> dict[str, str]:
        """With no limit on threads, which the script would take for the user's."""
        return switches()

    def run(self, should_continue: ShouldContinue | None = None) -> JobResult:
        writer = self.open_writer()
        try:
            return _Attempt(self, writer, should_continue).run()
        except KeyboardInterrupt:
            writer.finish("KILLED", "Interrupted.")
            raise
        except Exception as error:
            is_explained = isinstance(error, RunFailedError | InputError)
            with suppress(OSError):  # on a full disk, the run is later found dead instead
                writer.finish("FAILED", str(error) if is_explained else traceback.format_exc())
            failure = DiskFullError() if is_disk_full(error) else RunFailedError(explain(error))
            raise failure from as_cause(error)

    def arguments(self) -> list[str]:
        words = self.config.arguments(self.config.seeds[0], self.folder.absolute() / OWN_FOLDER)
        words = [self.stored_files.get(str(self.working_folder / word), word) for word in words]
        roots = [copy for copy in self.stored_files.values() if not copy.endswith(".py")]
        if roots and (place := module_place(words)):  # -m would prefer the working folder
            run = f"runpy.run_module({words[place]!r}, run_name='__main__', alter_sys=True)"
            words[place - 1 : place + 1] = "-c", f"import runpy, sys; sys.path[:0] = {roots}; {run}"
        return words


class _Attempt:
    """A script has no state that rltrack could resume, so each attempt starts afresh."""

    def __init__(
        self, job: CommandJob, writer: RunWriter, should_continue: ShouldContinue | None
    ) -> None:
        self._job, self._writer, self._should_continue = job, writer, should_continue
        own = job.folder.absolute() / OWN_FOLDER
        for folder in (own, job.folder / JOINED, job.folder / "videos", job.folder / "checkpoints"):
            shutil.rmtree(folder, ignore_errors=True)
        own.mkdir(exist_ok=True)
        self._logs = OwnLogs(
            job.working_folder, own, job.config.seeded_arguments(), is_alone=job.is_alone
        )
        self._results = Results(writer, job.config)
        self._printed, self._saved = Printed(writer), Saved(writer, own)
        self._n_reported = 0
        self._is_pruned = False

    def run(self) -> JobResult:
        job, writer = self._job, self._writer
        self._began = self._ended_at = self._heard_at = self._saved_at = time.monotonic()
        is_scored, divergence = False, None
        try:
            with closing(self._logs):
                self._run_script()
            is_scored = not self._is_pruned
        except DivergedError as error:
            divergence = self._printed.explain(str(error))
        except RunFailedError as error:
            raise RunFailedError(self._printed.explain(str(error))) from None
        finally:
            seconds = self._ended_at - self._began
            pruned_at = self._n_reported if self._is_pruned else None
            self._results.close(seconds, is_scored=is_scored, pruned_at=pruned_at)
            self._saved.log(is_complete=True)

        seed = writer.reader()
        if is_scored and job.is_standalone and seed.summary.final_return is not None:
            writer.metrics(seed.summary.steps, {"score": seed.summary.final_return})
        if job.keeps_pruned or not self._is_pruned:
            self._saved.log_last_video()
            log_plots(writer, [seed], WINDOW, seed.summary.threshold)
        if self._is_pruned:
            writer.tags({Tag.PRUNED: "true"})
            writer.summarize(pruned=True)
        writer.finish("FAILED" if divergence else "FINISHED" if is_scored else "KILLED", divergence)
        writer.summarize(ended_at=job.total_steps)
        return result_of(writer.reader())

    def _run_script(self) -> None:
        job, arguments = self._job, self._job.arguments()
        variables = {"PYTHONUNBUFFERED": "1", RUN_FOLDER: str(job.folder.absolute())}
        variables |= variables_for(job, job.config)
        self._writer.note(f"Running: {join_command(arguments)}")
        with closing(Program(arguments, job.working_folder, variables)) as program:
            try:
                exit_code = self._follow(program)
            except (RunFailedError, KeyboardInterrupt):
                with suppress(RunFailedError):
                    self._printed.add(program.stop().output, is_complete=True)
                raise
            if exit_code is None:  # what it has done meanwhile counts in a race's budget
                with suppress(DivergedError):
                    self._take(program.stop())
                return
        interrupts.raise_if_requested()  # Slurm signals the script too
        if exit_code:
            raise RunFailedError(f"The script failed {crashes.cause_of_death(exit_code, '')}.")
        self._results.check(self._logs.hint())
        self._report(has_ended=True)

    def _follow(self, program: Program) -> int | None:
        """Its exit code, or None if it is pruned."""
        while True:
            state = program.poll(_SECONDS_BETWEEN_READS)
            self._take(state)
            if state.exit_code is not None:
                return state.exit_code
            interrupts.raise_if_requested()
            self._check_time()
            self._report(has_ended=False)
            if self._is_pruned:
                return None
            if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
                self._saved.log(is_complete=False)
                self._saved_at = time.monotonic()
                if is_switched_on(LOG_PLOTS):  # now, while there is time to spare
                    import_module("rltrack.media.figures")

    def _take(self, state: ProgramState) -> None:
        has_ended, self._ended_at = state.exit_code is not None, time.monotonic()
        self._printed.add(state.output, is_complete=has_ended)
        has_logged = self._results.read(self._logs.find(state), is_complete=has_ended)
        if state.output or has_logged:
            self._heard_at = time.monotonic()

    def _check_time(self) -> None:
        config, now = self._job.config, time.monotonic()
        if config.timeout and now > self._began + config.timeout:
            raise RunFailedError(f"The script ran past its timeout of {duration(config.timeout)}.")
        if (limit := config.hang_timeout) and now > self._heard_at + limit:
            raise RunFailedError(f"The script hangs: it was silent for {duration(limit)}.")

    def _report(self, *, has_ended: bool) -> None:
        """Each score in turn, so that the answer does not depend on when the logs were read.

        A script that has ended is kept, but its scores are there to compare others with.
        """
        if not (self._should_continue and (has_ended or self._results.is_settled)):
            return
        if self._results.has_overrun and not has_ended:  # its scores cover only its start
            self._writer.warn_once(
                f"the script's log goes far past steps={self._job.config.steps:,}, so a race "
                "cannot tell how far it has come. Give --steps in the unit of the log's steps."
            )
            return
        scores = self._results.scores()
        while self._n_reported < len(scores) and not self._is_pruned:
            self._n_reported += 1
            so_far = scores[: self._n_reported]
            report = IntermediateResult(number=self._n_reported, evaluations=[so_far])
            self._is_pruned = not self._should_continue(report) and not has_ended
