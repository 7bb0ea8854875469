"""A run on a pool of workers, with a job for each seed."""

from contextlib import closing

from rltrack.errors import RunFailedError
from rltrack.execution.job import JobResult
from rltrack.execution.pool import Pool, dispatch
from rltrack.execution.run_job import RunJob
from rltrack.execution.seeds import seed_assignments
from rltrack.storage.record import RunRecord
from rltrack.tracking.writer import RunWriter, close_abandoned


def run_seeds(job: RunJob, pool: Pool) -> None:
    """Closes the pool. Raises RunFailedError unless every seed has run its course."""
    results: list[JobResult] = []
    try:
        with closing(pool):
            assignments = list(seed_assignments(job, results.append))
            if job.kind == "seed":  # its worker writes its record, but may be long in coming
                job.open_writer()
            dispatch(iter(assignments), pool, RunWriter(job.folder, reopens=False))
    except BaseException as error:
        if run := RunRecord.find(job.folder):
            is_failure = isinstance(error, Exception)
            reason = str(error) if is_failure else "Interrupted."
            close_abandoned(run, "FAILED" if is_failure else "KILLED", reason)
        raise
    if results[0].is_cut_short:
        raise RunFailedError(results[0].error)
