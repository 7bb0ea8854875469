"""A worker process, seen from the process that started it."""

import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrack import crashes
from rltrack.training.job import Job
from rltrack.tuning.pool import Message

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SECONDS_TO_STOP = 60


class WorkerProcess:
    def __init__(self, inbox: queue.SimpleQueue[Message], threads: int) -> None:
        self.folder: Path | None = None
        """Of the job that it is running."""
        self.inbox = inbox
        self.threads = threads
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

    def submit(self, job: Job, *, reports: bool, copies: Mapping[str, str] | None = None) -> None:
        """`copies` says where the coordinator's source files are on this machine."""
        self.folder = job.folder
        data = job.model_dump(mode="json")
        self.send(job=data, reports=reports, import_path=sys.path, copies=copies or {})

    def send(self, **order: Any) -> None:
        """An empty order means stop."""
        assert self._process.stdin
        with suppress(OSError):  # its death is reported by `_listen`
            self._process.stdin.write(json.dumps(order).encode() + b"\n")
            self._process.stdin.flush()

    def wait(self) -> None:
        """Give a running job time to stop, then end the process."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_STOP if self.folder else 0)
        self.kill()

    def kill(self) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        assert self._process.stdout
        stacks = ""
        with self._process.stdout as answers:
            for line in answers:
                if not line.startswith(b'{"kind"'):
                    stacks += line.decode(errors="replace")
                elif self.folder and line.endswith(b"\n"):
                    message = Message(self.folder, **json.loads(line))
                    if message.kind != "report":
                        self.folder = None
                    self.inbox.put(message)
        code = self._process.wait()
        if folder := self.folder:
            self.folder = None
            cause = crashes.cause_of_death(code, stacks)
            self.inbox.put(Message(folder, "lost", f"Its worker process died {cause}."))
