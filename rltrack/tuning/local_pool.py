"""Workers on this machine."""

import os
from pathlib import Path

import torch

from rltrack.config.schema import RunConfig
from rltrack.engines.devices import device_for_resuming
from rltrack.training.job import Job
from rltrack.tuning.pool import Pool
from rltrack.tuning.worker_process import WorkerProcess


class LocalPool(Pool):
    """Processes on this machine, reused from job to job, and spread over its GPUs."""

    def __init__(self, config: RunConfig, size: int | None) -> None:
        super().__init__()
        self._threads = config.threads
        self._devices = _devices(config)
        self._workers: list[WorkerProcess | None] = [None] * (size or default_workers(config))

    @property
    def size(self) -> int:
        return len(self._workers)

    def submit(self, job: Job, *, reports: bool) -> None:
        slot = next(i for i, one in enumerate(self._workers) if not (one and one.folder))
        worker = self._workers[slot]
        if not (worker and worker.is_alive):
            worker = self._workers[slot] = WorkerProcess(self.inbox, self._threads)
        device = self._devices[slot % len(self._devices)]
        worker.submit(job.model_copy(update={"device": device}), reports=reports)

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


def default_workers(config: RunConfig) -> int:
    devices = _devices(config)
    return max(n_cores() // config.threads, 1) if devices == ["cpu"] else len(devices)


def _devices(config: RunConfig) -> list[str]:
    device = torch.device(device_for_resuming(config.device))
    if device.type == "cuda" and device.index is None:
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [str(device)]


def n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
