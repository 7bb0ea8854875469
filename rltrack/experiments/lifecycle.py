"""What a study and a sweep both need each time that they are started: workers, and a true end."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from rltrack.errors import InputError, RunFailedError, naming_a_full_disk
from rltrack.tracking.writer import RunWriter, close_abandoned
from rltrack.training.workers import pool_for

pool_at = pool_for


@contextmanager
def ending(writer: RunWriter) -> Iterator[None]:
    """Leave the record, and all that is under it, with the true status."""
    try:
        with naming_a_full_disk():
            yield
    except KeyboardInterrupt:
        close_abandoned(writer.reader(), "KILLED", "Interrupted.")
        raise
    except Exception as error:
        top = writer.reader()
        for child in top.children():
            close_abandoned(child, "KILLED", f"Its {top.info.kind} has stopped.")
        is_explained = isinstance(error, InputError | RunFailedError)
        writer.finish("FAILED", str(error) if is_explained else traceback.format_exc())
        raise
    writer.finish("FINISHED")
