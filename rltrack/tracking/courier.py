"""Delivering to loggers in the background, so that none of them can hold up training."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rltrack.config.schema import Component
from rltrack.store.home import quote
from rltrack.store.stored import RECORD, StoredRun
from rltrack.tracking.delivery import Delivery
from rltrack.tracking.identity import note_attempts, settle_identity
from rltrack.tracking.mending import mend_journal
from rltrack.tracking.recipient import Recipient


@contextmanager
def couriers(root: Path, loggers: Sequence[Component]) -> Iterator[None]:
    """While the block runs, a thread for each logger follows the journals under `root`."""
    if (root / RECORD).exists():
        for problem in filter(None, map(mend_journal, settle_identity(root).family())):
            logging.getLogger("rltrack").warning("Warning: %s", problem)
    deliveries = [Delivery(root, Recipient(logger, root.parent.parent)) for logger in loggers]
    done = threading.Event()

    def follow(delivery: Delivery) -> None:
        while not done.wait(delivery.recipient.interval):
            delivery.catch_up()
        delivery.finish()

    threads = [threading.Thread(target=follow, args=[one], daemon=True) for one in deliveries]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
        with suppress(OSError):  # it never started, or the disk is full
            note_attempts(StoredRun.read(root))
        for delivery in deliveries:
            if delivery.failure:
                logging.getLogger("rltrack").warning(
                    "The %s logger is behind. Send it the rest with: rltrack sync %s",
                    delivery.recipient.name,
                    quote(root.name),
                )
