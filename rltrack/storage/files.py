"""Files that are never seen half written, and that say which format they are in."""

import json
import os
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic_core import from_json

from rltrack.errors import InputError
from rltrack.storage.lock import confirm
from rltrack.system.windows import once_closed

FORMAT = 3
"""The version of the home folder's files. See docs/reference/compatibility.md before raising it."""


class DamagedFileError(InputError):
    def __init__(self, path: Path, reason: object) -> None:
        super().__init__(f"{path} is damaged: {reason}")


def write_atomically(
    path: Path, content: bytes | memoryview, *, durable: bool = True, private: bool = False
) -> None:
    """`durable` waits for the disk, so that the file also survives a power cut.

    A `private` file is its owner's alone from the first byte.
    """
    confirm(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    with ExitStack() as undo:
        if private:
            # Windows heeds only a folder's mode. A file keeps those rights when it is moved out.
            draft.mkdir(0o700)
            undo.callback(draft.rmdir)
            draft /= ".draft"
            draft.touch(0o600)
        undo.callback(draft.unlink, missing_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        confirm(path)
        once_closed(draft.replace, path)


def share_file(source: Path, target: Path) -> None:
    """Make `target` a hard link to `source`. Raises OSError where the file system has none."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.hardlink_to(source)
        once_closed(draft.replace, target)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    # Indenting is several times slower.
    is_long = any(isinstance(one, list) and len(one) > 100 for one in data.values())
    text = json.dumps({"format": FORMAT, **data}, indent=None if is_long else 1, ensure_ascii=False)
    write_atomically(path, text.encode())


def write_json_list(path: Path, key: str, items: Iterable[bytes], **more: Any) -> None:
    """For a long list that is written often. Its `items` are JSON already."""
    opening = json.dumps({"format": FORMAT, **more, key: []}).removesuffix("]}").encode()
    write_atomically(path, b"\n".join([opening, b",\n".join(items), b"]}"]))


def read_json(path: Path) -> dict[str, Any]:
    content = once_closed(path.read_bytes)
    try:
        data = from_json(content)  # three times as fast as json, in a home of many runs
    except ValueError as error:
        raise DamagedFileError(path, error) from error
    if not (isinstance(data, dict) and isinstance(data.get("format"), int)):
        raise DamagedFileError(path, "it does not say which format it is in.")
    check_format(data.pop("format"), path)
    return data


def check_format(found: int, path: Path) -> None:
    if found > FORMAT:
        raise InputError(
            f"{path} is in format {found}, and this rltrack reads up to {FORMAT}. Upgrade rltrack."
        )


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(database.as_posix(), safe='/:')}"
