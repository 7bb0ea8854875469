"""Pictures and videos as files, by their suffix, and inside HTML."""

import base64
import mimetypes
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Self

from rltrack.errors import InputError
from rltrack.storage.lock import confirm
from rltrack.system.windows import once_closed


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
        confirm(path)
        once_closed(draft.replace, path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with drafting(path) as draft:
        draft.write_bytes(text.encode())


@dataclass(frozen=True, repr=False)
class Media:
    caption: str
    type: str
    content: bytes

    @classmethod
    def read(cls, caption: str, path: Path) -> Self:
        return cls(caption, mimetypes.types_map[path.suffix.lower()], path.read_bytes())

    def __html__(self) -> str:
        uri = f"data:{self.type};base64,{base64.b64encode(self.content).decode()}"
        if self.type.startswith("video/"):
            return f'<video src="{uri}" controls autoplay loop muted playsinline></video>'
        return f'<img src="{uri}" alt="{escape(self.caption)}" style="max-width: min(100%, 44rem)">'

    _repr_html_ = __html__

    def __repr__(self) -> str:
        return f"<{self.type}, {len(self.content):,} bytes: {self.caption}>"
