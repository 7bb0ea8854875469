"""`stop`: asking running work, or one of its trials or cells, to end at a checkpoint."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rltrack.analysis.trials import read_trials, trial_folder
from rltrack.errors import InputError, RunFailedError
from rltrack.storage.home import Home
from rltrack.storage.lock import Claim
from rltrack.storage.record import RunRecord
from rltrack.storage.requests import PATIENCE, send


def stop(name: str, *, home: str | Path | None = None) -> dict[str, Any]:
    """Stop a run, a sweep or a study at a checkpoint, or stop one trial or cell of it.

    It works from any machine that has the home folder, and waits until the work has stopped. It
    returns a dict with the `name`, the `status` that it has now, and whether it `was_running`.
    A trial is left "PRUNED". Anything else is left "KILLED", and can be resumed.

    Args:
        name: Its name, or that of a part such as "lr/trial-3".
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        print(rltrack.stop("first")["status"])
    """
    place, (top, _, part) = Home(home), name.rstrip("/").partition("/")
    kind, holder = place.manifest(top).kind, place.holder(top)
    if holder and kind in ("track", "import"):
        raise InputError(f"{top!r} is not trained by rltrack. End its process yourself: {holder}.")
    if part and kind not in ("study", "sweep"):
        raise InputError(f"The seeds of a run stop together. Stop {top!r} as a whole.")
    if part and not holder:
        raise InputError(f"{top!r} is not running, so neither is {part}.")

    answer = holder and (send(holder, "stop-part", part=part) if part else send(holder, "stop"))
    if holder and answer:
        logging.getLogger("rltrack").warning("Waiting for %s to stop...", name)
        _wait(holder, place, name, lambda: bool(part) and _status(place, top, part) != "RUNNING")
    status = _status(place, top, part)
    if status == "RUNNING" and not place.is_held(top):
        status = "KILLED"
    return {"name": name, "status": status, "was_running": bool(answer)}


def _wait(holder: Claim, home: Home, name: str, has_ended: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while home.holder(holder.path.parent.name) == holder and not has_ended():
        if time.monotonic() > deadline:
            raise RunFailedError(
                f"{name!r} has the request, but has not stopped in {PATIENCE} seconds. It will "
                f"once its step, evaluation or upload ends. If it hangs, end its process: {holder}."
            )
        time.sleep(0.2)


def _status(home: Home, top: str, part: str) -> str:
    study = RunRecord.find(home.find(top))
    for row in read_trials(study) if study and part else ():
        if trial_folder(row["number"]) == part:
            return row["state"]
    record = RunRecord.find(home.find(top) / part)
    return record.status if record else "KILLED"
