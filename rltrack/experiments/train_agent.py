"""The parts of a run that need torch, for which a script does not have to wait."""

from collections.abc import Sequence
from contextlib import closing, suppress

from rltrack.config.resolve import resolve, with_preset
from rltrack.config.schema import RunConfig, check_counts
from rltrack.config.settings import Setting
from rltrack.config.user_code import pack
from rltrack.engines.devices import is_device_fault
from rltrack.errors import InputError, RunFailedError
from rltrack.execution.job import JobResult
from rltrack.execution.local import LocalPool
from rltrack.execution.pool import Assignment, dispatch
from rltrack.execution.run_job import RunJob
from rltrack.policies.policy import read_snapshot
from rltrack.storage.home import Home
from rltrack.system.machine import FOR_A_CLUSTER
from rltrack.tracking.writer import RunWriter
from rltrack.training.checks import exclusive_if_needed, warn_if_no_update
from rltrack.training.gpu_placement import place
from rltrack.training.job import TrainingJob
from rltrack.training.plan import Plan, warn_of
from rltrack.training.resume import check_resumable
from rltrack.training.runner import run_job
from rltrack.training.warm_start import check_warm_start, shaped_like_init, with_given_options


def check_agent(settings: Sequence[Setting], home: Home) -> RunConfig:
    settings = shaped_like_init(settings, home)
    plan = exclusive_if_needed(Plan(resolve(with_preset(settings))))
    check_counts(plan.config)
    check_warm_start(plan, home)
    if plan.config.env.subprocesses:
        pack(plan.config.env)  # what cannot reach them is refused now
    warn_of(plan.ignored)
    warn_if_no_update(plan)
    plan = place(plan, is_remote=FOR_A_CLUSTER.get())
    return with_given_options(plan, settings).model_copy(update={"engine": plan.engine()})


def check_checkpoints(job: RunJob) -> None:
    assert isinstance(job, TrainingJob)
    for part in job.parts():
        if not part.has_ended():
            check_resumable(part)


def sources_of_first_seed(job: RunJob) -> dict[str, str]:
    """The checksums of the user's files as they were for it, if it has finished."""
    with suppress(InputError):
        return read_snapshot(job.seed_folders()[0] / "checkpoints/final.pt").get("sources", {})
    return {}


def train_here(job: RunJob) -> None:
    assert isinstance(job, TrainingJob)
    try:
        run_job(job)
    except RunFailedError as error:
        if not is_device_fault(error):
            raise
        _go_on_in_a_worker(job, error)


def _go_on_in_a_worker(job: TrainingJob, fault: RunFailedError) -> None:
    """A process whose GPU has failed cannot use it again."""
    try:
        job.user_code()
    except InputError:  # it holds an object that cannot be sent
        raise fault from fault.__cause__
    writer = RunWriter(job.folder, reopens=False)
    writer.say(f"{job.title} goes on in a new process. {fault}")
    results: list[JobResult] = []
    assignment = Assignment(job.model_copy(update={"device_faults": 1}), results.append)
    with closing(LocalPool(1, job.device or job.config.device)) as pool:
        dispatch(iter([assignment]), pool, writer)
    if results[0].is_cut_short:
        raise RunFailedError(results[0].error)
