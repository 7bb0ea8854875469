"""A worker process, and its line to the coordinator."""

import _thread
import os
import queue
import threading
from contextlib import suppress
from typing import Any

from rltrack.system import interrupts
from rltrack.system.forks import Template
from rltrack.system.serve import Parent


class WorkerTemplate(Template):
    """What every worker would import. Envs and plugins are left to each, as they may not fork."""

    modules = (
        "rltrack.execution.worker_loop",
        "rltrack.media.figures",
        "matplotlib.backends.backend_agg",
    )


class Worker:
    def take_over(self, parent: Parent) -> None:
        interrupts.allow_closing()
        with suppress(KeyboardInterrupt):
            line = Line(parent)
            # Imports take seconds, in which the coordinator may stop or die.
            from rltrack.execution.worker_loop import Work

            Work(line).run()


class Line:
    """Orders may come at any time, so a thread listens for them while jobs run."""

    def __init__(self, parent: Parent) -> None:
        self.is_closing = False
        self._parent = parent
        self._deliveries: queue.SimpleQueue[list[dict[str, Any]]] = queue.SimpleQueue()
        self._verdicts: queue.SimpleQueue[bool] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def has_delivery(self) -> bool:
        return not self._deliveries.empty()

    def delivery(self) -> list[dict[str, Any]]:
        """Wait for the next list of jobs."""
        return [] if self.is_closing and not self.has_delivery else self._deliveries.get()

    def ask(self, folder: str, report: dict[str, Any]) -> bool:
        """Whether that job should go on."""
        self.tell(folder, report)
        return self.is_closing or self._verdicts.get()

    def tell(self, folder: str | None, news: dict[str, Any]) -> None:
        """Without a folder it is the worker's last word, and holds for all its jobs."""
        self._parent.answer((folder, news))

    def _listen(self) -> None:
        try:
            for order in self._parent.messages():
                if "jobs" in order:
                    self._deliveries.put(order["jobs"])
                elif "go_on" in order:
                    self._verdicts.put(order["go_on"])
                else:  # the sign to stop, at a checkpoint if a job is running
                    _thread.interrupt_main()
                    self.is_closing = True
                    self._deliveries.put([])
                    self._verdicts.put(True)
        finally:
            # The coordinator is dead. Nothing this process started may go on writing its folders.
            if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
                os.killpg(0, 9)
            os._exit(1)
