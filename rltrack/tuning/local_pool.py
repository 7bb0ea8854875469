"""Workers on this machine."""

from pathlib import Path

from rltrack.config.schema import RunConfig
from rltrack.engines.devices import device_for_resuming, gpus_for, n_cores
from rltrack.processes.forks import CAN_FORK, ForkServer
from rltrack.training.job import Job
from rltrack.tuning.pool import Pool
from rltrack.tuning.worker_process import WorkerProcess, new_fork_server

# A worker leaves its GPU idle while it steps envs, evaluates, plots and films.
_WORKERS_A_GPU = 4


class LocalPool(Pool):
    """Processes on this machine, reused from job to job, and spread over its GPUs."""

    def __init__(self, config: RunConfig, size: int | None) -> None:
        super().__init__()
        self._threads = config.threads
        self._device = device_for_resuming(config.device)
        self._workers: list[WorkerProcess | None] = [None] * (size or default_workers(config))
        self._forks: ForkServer | None = None

    @property
    def size(self) -> int:
        return len(self._workers)

    def submit(self, job: Job, *, reports: bool) -> None:
        slot = next(i for i, one in enumerate(self._workers) if not (one and one.folder))
        worker = self._workers[slot]
        if not (worker and worker.is_alive):
            worker = self._workers[slot] = self._new_worker()
        worker.submit(
            job.model_copy(update={"device": self._device, "slot": slot}), reports=reports
        )

    def answer(self, folder: Path, *, go_on: bool) -> None:
        for worker in self._workers:
            if worker and worker.folder == folder:
                worker.send(go_on=go_on)

    def close(self) -> None:
        workers = [worker for worker in self._workers if worker]
        for worker in workers:
            worker.send()
        for worker in workers:
            worker.wait()
        if self._forks:
            self._forks.close()

    def _new_worker(self) -> WorkerProcess:
        if self._forks and not self._forks.is_alive:
            self._forks.close()
            self._forks = None
        if CAN_FORK and self.size > 1 and not self._forks:
            self._forks = new_fork_server(self._threads)
        return WorkerProcess(self.inbox, self._threads, self._forks)


def default_workers(config: RunConfig) -> int:
    """One a core, but only a few for each GPU."""
    if config.env.exclusive:
        return 1
    on_cores = max(n_cores() // config.threads, 1)
    gpus = gpus_for(device_for_resuming(config.device))
    return max(min(on_cores, _WORKERS_A_GPU * gpus), gpus) if gpus else on_cores
