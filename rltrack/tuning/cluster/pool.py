"""A Dask cluster's workers, as the coordinator sees them."""

import queue
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from distributed import Client, Queue

from rltrack.config.shipment import pack
from rltrack.errors import InputError, RunFailedError, describe, is_disk_full
from rltrack.store.reader import RunReader
from rltrack.training.job import Job, JobResult
from rltrack.tuning.cluster import mirror, sources
from rltrack.tuning.cluster.task import Parcel, run_parcel
from rltrack.tuning.pool import Message, Pool

_SECONDS_TO_STOP = 20


class ClusterPool(Pool):
    """Runs a job on each of the cluster's threads, or on at most `most` of them."""

    def __init__(self, address: str, most: int | None) -> None:
        super().__init__()
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach the scheduler {address}: {describe(error)}") from None
        self._most = most
        self._orders: dict[Path, queue.SimpleQueue[dict[str, Any]]] = {}
        self._followers: list[threading.Thread] = []

    @property
    def size(self) -> int:
        self._check_scheduler()
        threads = max(sum(self._client.nthreads().values()), 1)  # workers may be yet to come
        return min(threads, self._most or threads)

    def submit(self, job: Job, *, reports: bool) -> None:
        self._check_scheduler()
        shipment = pack(job.config)
        study = RunReader.read(job.folder.parent).info
        study = study.parent or study  # a race adds seeds to a trial
        parcel = Parcel(
            channel=f"rltrack-{uuid.uuid4().hex}",
            study_uid=study.uid,
            place="_".join(job.folder.relative_to(study.folder).parts),
            job=job,
            reports=reports,
            history=mirror.history(job.folder),
            sources=sources.gather(job.config, shipment.folders),
            shipment=shipment,
        )
        self._orders[job.folder] = queue.SimpleQueue()
        follower = threading.Thread(target=self._follow, args=[parcel], daemon=True)
        self._followers = [follower, *(one for one in self._followers if one.is_alive())]
        follower.start()

    def answer(self, folder: Path, *, go_on: bool) -> None:
        self._orders[folder].put({"go_on": go_on})

    def close(self) -> None:
        for orders in self._orders.values():
            orders.put({})
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for follower in self._followers:
            follower.join(max(deadline - time.monotonic(), 0))
        self._client.close()

    def _check_scheduler(self) -> None:
        if self._client.status != "running":
            raise RunFailedError(
                "The scheduler is gone. Resume with --scheduler and a new address."
            )

    def _follow(self, parcel: Parcel) -> None:
        try:
            result = self._relay(parcel)
        except Exception as error:
            result = JobResult(
                outcome="disk full" if is_disk_full(error) else "lost",
                error=f"The cluster failed: {describe(error)}",
            )
        self.inbox.put(Message(parcel.job.folder, result))

    def _relay(self, parcel: Parcel) -> JobResult:
        """Mirror the job's folder and pass orders on, until the job has ended."""
        folder, orders = parcel.job.folder, self._orders[parcel.job.folder]
        up, down = (Queue(f"{parcel.channel}-{way}", self._client) for way in ("up", "down"))
        task = self._client.submit(run_parcel, parcel, key=parcel.channel)
        while True:
            try:
                news = up.get(timeout=1)
            except TimeoutError:
                if task.done():
                    task.result()  # raises if it has failed
                    return JobResult(outcome="lost", error="Its worker in the cluster died.")
                continue
            mirror.apply(news["changes"], folder)
            down.put([orders.get() for _ in range(orders.qsize())])
            if news["message"]:
                message = Message.from_data(folder, news["message"])
                if isinstance(message.news, JobResult):
                    task.result()  # the task must be over before its queues go
                    return message.news
                self.inbox.put(message)
