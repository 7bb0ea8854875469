"""Running the doctor's checks."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from rltrack.checkup.finding import Finding
from rltrack.checkup.machine import survey
from rltrack.checkup.proofs import prove
from rltrack.engines.devices import choose_device


def doctor(device: str = "auto") -> list[Finding]:
    """Check this machine, and training on `device`: a GPU if there is one, by default.

    Nothing is written to the home folder or to an MLflow server.
    """
    return list(findings(device))


def findings(device: str) -> Iterator[Finding]:
    chosen = str(choose_device(device))
    with TemporaryDirectory(prefix="rltrack-doctor-", ignore_cleanup_errors=True) as scratch:
        yield from survey(Path(scratch))
        yield from prove(chosen, Path(scratch))
