"""Output files whose format follows their suffix, and that are never seen half written."""

import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from rltrack.errors import InputError


def check_output_path(path: Path, kind: str, suffixes: Collection[str]) -> None:
    """Refuse a path that cannot hold this kind of output."""
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"Cannot write a {kind} to {path}: end its name with one of {', '.join(suffixes)}."
        )
    if path.is_dir():
        raise InputError(f"Cannot write a {kind} to {path}: it is a folder.")


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A hidden file with the same suffix, which replaces `path` if the block succeeds."""
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix.lower()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
    except OSError as error:
        raise InputError(f"Cannot write in {path.parent}: {error.strerror}.") from error
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with drafting(path) as draft:
        draft.write_bytes(text.encode())
