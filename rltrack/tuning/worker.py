"""A worker process. It runs the jobs that arrive on stdin and answers on stdout, in JSON lines."""

import _thread
import faulthandler
import json
import os
import queue
import sys
import threading
from collections.abc import Sequence
from typing import IO, Any

from rltrack import interrupts, terminal
from rltrack.errors import DiskFullError, RunFailedError
from rltrack.escapes import PrintableStream
from rltrack.plugin import references


def main() -> None:
    # Envs and plugins may print or read, so the channel moves off the standard streams.
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    terminal.allow_closing()
    sys.stdout = PrintableStream(sys.stderr)
    faulthandler.enable(answers)  # a crash's stacks come in place of an answer
    inbox: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[orders, inbox], daemon=True).start()

    from rltrack.envs.studio import STUDIO
    from rltrack.training.job import Job
    from rltrack.training.run import run_job
    from rltrack.training.seed_run import SeedRun

    def send(**message: Any) -> None:
        answers.write(json.dumps(message) + "\n")

    def ask_coordinator(number: int, seeds: Sequence[SeedRun]) -> bool:
        if any(seed.failure for seed in seeds):
            return False  # the trial has failed, whatever its other seeds go on to do
        send(kind="report", number=number, evaluations=[seed.evaluations for seed in seeds])
        return inbox.get().get("go_on", True)

    with interrupts.deferred(), STUDIO.kept_open():
        while not interrupts.requested() and (order := inbox.get()):
            sys.path += [path for path in order["import_path"] if path not in sys.path]
            references.COPIES.update(order["copies"])
            try:
                run_job(
                    Job.model_validate(order["job"]), ask_coordinator if order["reports"] else None
                )
                send(kind="done", error=None)
            except RunFailedError as error:
                send(kind="full" if isinstance(error, DiskFullError) else "done", error=str(error))


def _listen(orders: IO[bytes], inbox: queue.SimpleQueue[dict[str, Any]]) -> None:
    for line in orders:
        order = json.loads(line)
        if not order:  # the sign to stop, at a checkpoint if a job is running
            _thread.interrupt_main()
        inbox.put(order)
    # The coordinator is dead. Nothing this process started may go on writing to its folders.
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(0, 9)
    os._exit(1)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
