"""What a study and a sweep both need each time that they are started: workers, and a true end."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from rltrack.config.schema import RunConfig
from rltrack.errors import InputError, RunFailedError, naming_a_full_disk
from rltrack.execution.local import LocalPool
from rltrack.execution.pool import Pool
from rltrack.tracking.writer import RunWriter, close_abandoned


def pool_at(address: str | None, config: RunConfig, size: int | None, together: int = 1) -> Pool:
    """`address` is a Dask scheduler's."""
    if address in (None, "none"):
        return LocalPool(config, size, together)
    if not find_spec("distributed"):
        raise InputError('A scheduler needs the cluster extra. Run: pip install ".[cluster]"')
    if config.init:
        raise InputError("--init needs the home folder, which a cluster's workers do not have.")
    from rltrack.execution.dask import ClusterPool

    return ClusterPool(str(address), size)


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
