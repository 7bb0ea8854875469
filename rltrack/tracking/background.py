"""Delivering to loggers in the background, so that none of them can hold up training."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rltrack.config.schema import Component
from rltrack.storage.home import quote
from rltrack.storage.record import RunRecord, is_started
from rltrack.tracking.repair import mend_journal, note_attempts, settle_identity
from rltrack.tracking.shipping import Recipient, Shipper


@contextmanager
def shipping(root: Path, loggers: Sequence[Component]) -> Iterator[None]:
    """While the block runs, a thread for each logger follows the journals under `root`."""
    if is_started(root):
        for problem in filter(None, map(mend_journal, settle_identity(root).family())):
            logging.getLogger("rltrack").warning("Warning: %s", problem)
    shippers = [Shipper(root, Recipient(logger, root.parent.parent)) for logger in loggers]
    done = threading.Event()

    def follow(shipper: Shipper) -> None:
        while not done.wait(shipper.recipient.interval):
            shipper.catch_up()
            shipper.sample()
        shipper.finish()

    threads = [threading.Thread(target=follow, args=[one], daemon=True) for one in shippers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
        with suppress(OSError):  # it never started, or the disk is full
            note_attempts(RunRecord.read(root))
        for shipper in shippers:
            if shipper.deleted:
                logging.getLogger("rltrack").warning(
                    "Deleted in MLflow, and logged there only once restored and synced: %s",
                    ", ".join(sorted(str(one.relative_to(root.parent)) for one in shipper.deleted)),
                )
            if shipper.failure:
                logging.getLogger("rltrack").warning(
                    "The %s logger is behind. Send it the rest with: rltrack sync %s",
                    shipper.recipient.name,
                    quote(root.name),
                )
