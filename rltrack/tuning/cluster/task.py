"""What a Dask worker runs: one job, in a process of its own, relayed to the coordinator."""

import queue
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from distributed import Event, Queue, get_worker
from filelock import FileLock, Timeout

from rltrack.config.shipment import Shipment
from rltrack.training.job import Job, JobResult
from rltrack.tuning.cluster import mirror, sources
from rltrack.tuning.worker_process import WorkerProcess

_SECONDS_OF_SILENCE = 30  # after which the coordinator is taken for dead
_idle: list[tuple[WorkerProcess, object]] = []
"""Each with what it was used for, since it keeps the modules that it has imported."""


@dataclass(frozen=True)
class Parcel:
    """One attempt at a job. Its `channel` names the queues between the two sides."""

    channel: str
    study_uid: str
    place: str
    """Tells its folder from the others of its study."""
    job: Job = field(repr=False)  # Dask logs the arguments of a task that fails
    reports: bool
    history: mirror.Files
    sources: dict[str, dict[str, bytes]]
    shipment: Shipment


def run_parcel(parcel: Parcel) -> None:
    # Dask repeats a dead worker's task, but its history is stale: the coordinator sends a new one.
    started = Event(parcel.channel)
    if started.is_set():
        return
    started.set()

    scratch = Path(get_worker().local_directory) / "rltrack"
    folder = scratch / parcel.study_uid / parcel.place
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), _free_slot() as slot:
        original = mirror.Original(folder, parcel.history)
        copies = sources.unpack(parcel.sources, scratch)
        use = (parcel.study_uid, copies)
        worker = _take_worker(parcel.job.config.threads, use)
        job = parcel.job.model_copy(update={"folder": folder, "slot": slot})
        worker.submit(job, reports=parcel.reports, shipment=replace(parcel.shipment, copies=copies))
        try:
            result = _relay(worker, original, parcel.channel)
        except BaseException:
            worker.kill()
            raise
        if result.outcome not in ("lost", "disk full"):
            shutil.rmtree(folder, ignore_errors=True)
        _idle.append((worker, use))


@contextmanager
def _free_slot() -> Iterator[int]:
    """The lowest number that no other job on this machine holds."""
    shared = Path(get_worker().local_directory).parent
    for slot in count():
        lock = FileLock(shared / f"rltrack-{socket.gethostname()}-{slot}.slot", blocking=False)
        with suppress(Timeout):
            held = lock.acquire()
            break
    with held:
        yield slot


def _take_worker(threads: int, use: object) -> WorkerProcess:
    with suppress(IndexError):
        while True:
            worker, last_use = _idle.pop()
            if worker.is_alive and last_use == use:
                return worker
            worker.kill()
    return WorkerProcess(queue.SimpleQueue(), threads)


def _relay(worker: WorkerProcess, original: mirror.Original, channel: str) -> JobResult:
    """Send news and take orders, in turns, until the job has ended."""
    up, down = Queue(f"{channel}-up"), Queue(f"{channel}-down")
    awaits_answer = False
    while True:
        news = None
        with suppress(queue.Empty):
            news = worker.inbox.get(timeout=0.02 if awaits_answer else 1).news
        up.put({"changes": original.changes(), "message": news.model_dump() if news else None})
        orders = down.get(timeout=_SECONDS_OF_SILENCE)
        if isinstance(news, JobResult):
            return news
        for order in orders:
            worker.send(**order)
        awaits_answer = (awaits_answer or bool(news)) and not orders
