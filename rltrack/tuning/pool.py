"""Worker processes, as the coordinator sees them."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch

from rltrack.config.schema import RunConfig
from rltrack.engines.devices import choose_device
from rltrack.training.job import Job

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SECONDS_TO_STOP = 60


@dataclass(frozen=True)
class Message:
    """A `report` of evaluations, which must be answered; or a job that is `done` or `lost`."""

    folder: Path
    kind: Literal["report", "done", "lost"]
    error: str | None = None
    number: int = 0
    evaluations: list[list[tuple[int, float]]] = field(default_factory=list)


class Pool(ABC):
    """Runs up to `size` jobs at once. A job is known by its folder."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def submit(self, job: Job, *, reports: bool) -> None: ...

    @abstractmethod
    def answer(self, folder: Path, *, go_on: bool) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Stop the running jobs at a checkpoint, and wait for that."""


class WorkerProcess:
    def __init__(self, inbox: queue.SimpleQueue[Message], threads: int) -> None:
        self.folder: Path | None = None
        """Of the job that it is running."""
        self._inbox = inbox
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "rltrack.tuning.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | dict.fromkeys(_THREAD_LIMITS, str(threads)),
            start_new_session=True,  # Ctrl-C is the coordinator's to handle
        )
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def submit(self, job: Job, *, reports: bool) -> None:
        self.folder = job.folder
        self.send(job=job.model_dump(mode="json"), reports=reports, import_path=sys.path)

    def send(self, **order: Any) -> None:
        """An empty order means stop."""
        assert self._process.stdin
        with suppress(OSError):  # its death is reported by `_listen`
            self._process.stdin.write(json.dumps(order).encode() + b"\n")
            self._process.stdin.flush()

    def wait(self) -> None:
        assert self._process.stdin
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_STOP if self.folder else 0)
        with suppress(OSError):
            self._process.stdin.close()
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as answers:
            for line in answers:
                if self.folder and line.startswith(b'{"kind"') and line.endswith(b"\n"):
                    message = Message(self.folder, **json.loads(line))
                    if message.kind == "done":
                        self.folder = None
                    self._inbox.put(message)
        code = self._process.wait()
        if folder := self.folder:
            self.folder = None
            cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            self._inbox.put(Message(folder, "lost", f"Its worker process died ({cause})."))


class LocalPool(Pool):
    """Processes on this machine, reused from job to job, and spread over its GPUs."""

    def __init__(self, config: RunConfig, size: int | None) -> None:
        super().__init__()
        self._threads = config.threads
        device = choose_device(config.device)
        if device.type == "cuda" and device.index is None:
            self._devices: list[str] = [
                f"cuda:{index}" for index in range(torch.cuda.device_count())
            ]
        else:
            self._devices = [str(device)]
        default = len(self._devices) if device.type == "cuda" else _n_cores() // config.threads
        self._workers: list[WorkerProcess | None] = [None] * (size or max(default, 1))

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


def _n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
