"""Workers in Slurm jobs: a Dask cluster that lives as long as the pool.

Its scheduler runs in this process, and admits only those who can read the pool's key.
"""

import logging
import os
import re
import subprocess
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import dask
from distributed import Client, Scheduler, Security, SpecCluster
from distributed.utils import get_ip, get_ip_interface

from rltrack.config.slurm_schema import SlurmConfig
from rltrack.errors import InputError
from rltrack.execution.dask import DaskPool
from rltrack.execution.pool import ClusterError
from rltrack.execution.slurm_jobs import (
    LOGS,
    WorkerJob,
    controller_host,
    environment,
    key_file,
    own_jobs,
    reasons_to_wait,
)
from rltrack.execution.slurm_worker import UNWATCHED, NoWebServer, security_from
from rltrack.execution.worker import Message
from rltrack.storage.queue import QueueState

DEFAULT_WORKERS = 16

_SECONDS_IDLE = 60  # before a job that is not needed ends. A study's next stage may need it
_SECONDS_BETWEEN_LOOKS = (2, 30)  # at the queue: the first, and the most, to spare the controller
_MOST_FAILED_STARTS = 3
_SILENT = logging.CRITICAL + 1  # Dask takes a worker that leaves in mid-message for critical
# A process of its own waits for the end of its input, so this is done after kill -9 too.
_CLEANER = 'trap "" HUP INT TERM; read -r _; rm -f -- "$1"; shift; scancel "$@"'


class _Scheduler(NoWebServer, Scheduler):
    pass


class SlurmPool(DaskPool):
    """Keeps a Slurm job for each job that it holds, up to `workers`, and replaces any that ends."""

    def __init__(self, config: SlurmConfig, workers: int | None, folder: Path) -> None:
        self._config, self._n_workers = config, workers or DEFAULT_WORKERS
        name = re.sub(r"[^\w.-]", "_", folder.name, flags=re.ASCII)
        self._label = f"rltrack-{name}-{uuid.uuid4().hex[:8]}"
        self._jobs: dict[str, WorkerJob] = {}
        """By their workers' names."""
        self._connected: set[str] = set()
        self._names = (f"worker-{number}" for number in count())
        self._failed_starts = 0
        self._has_submitted = False
        self._reason = "starting"
        self._failure: Exception | None = None
        with ExitStack() as cleanup:
            security = self._make_key(folder, cleanup)
            self._cluster = cleanup.enter_context(_start_scheduler(config, security))
            client = Client(self._cluster, set_as_default=False, security=security)
            super().__init__(client, self._n_workers, folder)
            self._cleanup = cleanup.pop_all()
        self._keeper = threading.Thread(target=self._keep_jobs, daemon=True)
        self._keeper.start()

    @property
    def size(self) -> int:
        return self._n_workers

    def receive(self, say: Callable[[str], None]) -> Message | None:
        if self._failure:
            raise ClusterError(str(self._failure)) from self._failure
        return super().receive(say)

    def close(self) -> None:
        with self._cleanup:
            self._n_workers = 0
            super().close()
            self._keeper.join()

    def queue_state(self) -> QueueState | None:
        running = len(self._connected)
        state = QueueState(running=running, waiting=self._wanted - running, reason=self._reason)
        return state if state.waiting > 0 else None

    @property
    def _wanted(self) -> int:
        return min(len(self._waiting) + len(self._attempts), self._n_workers)

    def _make_key(self, folder: Path, cleanup: ExitStack) -> Security:
        (folder / LOGS).mkdir(mode=0o700, exist_ok=True)
        for left in (folder / LOGS).glob(".rltrack-*.pem"):  # by one that died with its cleaner
            _start_cleaner(folder, left.stem.removeprefix(".")).communicate()
        cleanup.callback(_start_cleaner(folder, self._label).communicate)
        path, made = key_file(folder, self._label), Security.temporary()
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(made.tls_worker_cert + made.tls_worker_key)
        return security_from(path)

    def _keep_jobs(self) -> None:
        shortest, longest = _SECONDS_BETWEEN_LOOKS
        pause: float = shortest
        looked_at = needed_at = time.monotonic() - pause
        try:
            while not self._closed.wait(0.5):
                before = set(self._connected)
                idle = self._note_workers()
                pause = pause if self._connected == before else shortest
                now = time.monotonic()
                if self._wanted >= len(self._jobs):
                    needed_at = now
                elif now > needed_at + _SECONDS_IDLE:
                    self._end_surplus(idle)
                if self._wanted <= len(self._connected):
                    pause = shortest
                elif now > looked_at + pause:
                    self._fill_up()
                    looked_at, pause = time.monotonic(), min(1.3 * pause, longest)
        except Exception as error:
            self._failure = error

    def _note_workers(self) -> list[str]:
        """Returns the idle ones. A job that has lost its worker ends, even if it was requeued."""

        async def busy_by_name() -> dict[str, bool]:
            workers = self._cluster.scheduler.workers.values()
            return {one.name: bool(one.processing) for one in workers if one.name in self._jobs}

        workers = self._cluster.sync(busy_by_name)
        for name in self._connected - workers.keys():
            self._end(name)
        self._connected = set(workers)
        if workers:
            self._failed_starts = 0
        return [name for name, is_busy in workers.items() if not is_busy]

    def _end_surplus(self, idle: list[str]) -> None:
        unconnected = [name for name in reversed(self._jobs) if name not in self._connected]
        for name in [*unconnected, *idle][: len(self._jobs) - self._wanted]:
            self._end(name)

    def _end(self, name: str) -> None:
        self._connected.discard(name)
        self._jobs.pop(name).cancel()

    def _fill_up(self) -> None:
        try:
            reasons = reasons_to_wait(self._label)
        except InputError as error:  # the controller is down for now
            self._reason = str(error)
            return
        awaited = {name: job for name, job in self._jobs.items() if name not in self._connected}
        if ended := [name for name, job in awaited.items() if job.job_id not in reasons]:
            self._failed_starts += 1
            if self._failed_starts >= _MOST_FAILED_STARTS and not self._connected:
                raise ClusterError(self._why_it_ended(awaited[ended[-1]]))
        for name in ended:
            del self._jobs[name], awaited[name]
        usual = Counter(reasons[str(job.job_id)] for job in awaited.values()).most_common(1)
        self._reason = usual[0][0] if usual else "starting"
        while len(self._jobs) < self._wanted:
            name, address = next(self._names), self._cluster.scheduler_address
            job = WorkerJob(self._config, self._folder, self._label, address, name)
            try:
                job.submit()
            except InputError as error:
                if not self._has_submitted:
                    raise
                self._reason = " ".join(str(error).split())  # as at a limit on a user's jobs
                return
            self._jobs[name], self._has_submitted = job, True

    def _why_it_ended(self, job: WorkerJob) -> str:
        log = self._folder / LOGS / f"{job.job_id}.log"
        problem = "Slurm's jobs keep ending before their workers connect."
        if not log.exists():
            return f"{problem} They were cancelled, or the nodes cannot write in {log.parent}."
        lines = log.read_text(errors="replace").splitlines()[-10:]
        return "\n  ".join([f"{problem} The end of {log}:", *lines])


def _start_scheduler(config: SlurmConfig, security: Security) -> SpecCluster:
    """On the address that faces the cluster. Dask would take the one that faces the internet."""
    try:
        host = get_ip_interface(config.interface) if config.interface else get_ip(controller_host())
    except ValueError as error:
        raise InputError(f"slurm.interface: {error}") from None
    import resource  # which Windows lacks, where a dry run still works

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # each worker takes a few sockets, and the usual limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    options = {"host": host, "port": 0, "protocol": "tls", "security": security, "dashboard": False}
    scheduler = {"cls": _Scheduler, "options": options}
    with dask.config.set(UNWATCHED):
        return SpecCluster(scheduler=scheduler, security=security, silence_logs=_SILENT)


def _start_cleaner(folder: Path, label: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["sh", "-c", _CLEANER, "sh", key_file(folder, label), *own_jobs(label)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment(),
        start_new_session=True,
    )
