"""Requests to running work, as files in its folder, so that they reach it from any machine.

A request is addressed to the holder of the folder's lock, so no later start takes it. Whoever
deletes its file has it: the holder, to act on it, or the sender, to withdraw it. The sender waits
for the answer, so a request is never lost without its knowing.
"""

import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias

from rltrack.errors import InputError, RunFailedError
from rltrack.storage.files import read_json, write_atomically, write_json
from rltrack.storage.lock import Claim, holder_of
from rltrack.system.windows import once_closed

Kind: TypeAlias = Literal["stop", "stop-part", "amend"]

PATIENCE = 120
_FOLDER = ".requests"


def send(holder: Claim, kind: Kind, **arguments: Any) -> str | None:
    """Returns the answer, or None if the holder has ended without one. A refusal is raised."""
    folder = holder.path.parent
    if holder.status() == "suspended":
        raise InputError(
            f"{folder.name!r} is suspended ({holder}), and cannot answer. Continue it first, as "
            f"with `fg` or `kill -CONT {holder.pid}`."
        )
    name = f"{holder.token}-{time.time_ns()}-{uuid.uuid4().hex[:8]}"
    request, answer = (folder / _FOLDER / f"{name}.{suffix}" for suffix in (kind, "answer"))
    deadline = time.monotonic() + PATIENCE
    try:
        typed = json.dumps(arguments, default=_as_plain_data)  # which may hold a secret
        write_atomically(request, typed.encode(), durable=False, private=True)
        while holder_of(folder) == holder and not _is_listed(answer):
            if time.monotonic() > deadline and _delete(request):
                raise RunFailedError(
                    f"{folder.name!r} ({holder}) has not answered in {PATIENCE} seconds. Nothing "
                    "was changed."
                )
            time.sleep(0.1)
        if not _is_listed(answer):
            return None
        if (reply := read_json(answer))["is_refused"]:
            raise InputError(reply["text"])
        return reply["text"]
    finally:
        _delete(request)
        _delete(answer)


class Inbox:
    """The requests to the holder with this token. It drops those to earlier holders."""

    def __init__(self, folder: Path, token: str) -> None:
        self._folder, self._token = folder / _FOLDER, token
        self._folder.mkdir(exist_ok=True)
        for path in self._folder.glob("[!.]*"):
            if not path.name.startswith(token) and path.suffix != ".answer":
                _delete(path)

    def answer(self, kind: Kind, handle: Callable[..., str]) -> None:
        """Call `handle` with the arguments of each request. It refuses by raising InputError."""
        for path in sorted(self._folder.glob(f"{self._token}-*.{kind}")):
            try:
                arguments = json.loads(path.read_bytes())
                path.unlink()
            except OSError:  # it was withdrawn, or is another user's
                continue
            try:
                reply = {"text": handle(**arguments), "is_refused": False}
            except InputError as error:
                reply = {"text": str(error), "is_refused": True}
            write_json(path.with_suffix(".answer"), reply)


def _as_plain_data(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's
        return value.tolist()
    raise InputError(f"Running work takes only plain values, not {value!r:.60}. Stop it first.")


def _is_listed(path: Path) -> bool:
    """NFS remembers for a minute that a name was missing, but checks a listing each time."""
    return path in path.parent.iterdir()


def _delete(path: Path) -> bool:
    with suppress(FileNotFoundError):
        once_closed(path.unlink)
        return True
    return False
