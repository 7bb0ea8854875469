"""The home folder, and the names of the runs and studies in it."""

import math
import os
import re
import shutil
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path

from rltrack.errors import InputError, suggest
from rltrack.storage.lock import (
    SPARE,
    Claim,
    Lock,
    LockedError,
    holder_of,
    holding,
    rename_locked,
)
from rltrack.storage.manifest import MANIFEST, Manifest
from rltrack.system.windows import is_device

_NAME = re.compile(r"\w(?:[\w .,+=@()-]*[\w)])?")
_MAX_NAME = 60
DRAFTS, TRASH = "drafts", "trash"


class NameTakenError(InputError):
    pass


class Home:
    """`RLTRACK_HOME`, or else ./rltrack-runs. Only `create` writes anything."""

    def __init__(self, path: str | Path | None = None) -> None:
        path = path or os.environ.get("RLTRACK_HOME") or "rltrack-runs"
        self.path = Path(path).expanduser().resolve()

    def names(self) -> list[str]:
        """Oldest first."""
        manifests = sorted(self.path.glob(f"runs/*/{MANIFEST}"), key=lambda p: p.stat().st_mtime)
        return [manifest.parent.name for manifest in manifests]

    def folder(self, name: str) -> Path:
        name = unicodedata.normalize("NFC", name)
        if not _is_name(name):
            raise InputError(
                f"{name!r} cannot be a name. Use up to {_MAX_NAME} letters, digits, spaces and "
                "_ - . , + = @ ( ), starting and ending with a letter or a digit."
            )
        if is_device(name):
            raise InputError(f"{name!r} cannot be a name: Windows keeps it for a device.")
        return self.path / "runs" / name

    def has(self, name: str) -> bool:
        name = unicodedata.normalize("NFC", name)
        return _is_name(name) and (self.path / "runs" / name / MANIFEST).exists()

    def find(self, name: str) -> Path:
        if not self.has(name):
            if name in self.names():
                self.folder(name)  # a folder that was named by hand: this says what is wrong
            hint = suggest(name, self.names(), most=8) or "`rltrack runs` lists them."
            raise InputError(f"There is no run or study {name!r} in {self.path}. {hint}")
        return self.folder(name)

    def matching(self, pattern: str | None, *, may_be_empty: bool = False) -> list[str]:
        """The names that a name or a glob stands for. None stands for all."""
        if pattern and not is_glob(pattern):
            return [self.find(pattern).name]
        glob = unicodedata.normalize("NFC", pattern or "*")
        names = [name for name in self.names() if fnmatchcase(name, glob)]
        if not (names or may_be_empty):
            raise InputError(f"No run in {self.path} matches {pattern!r}.")
        return names

    def check_unused(self, name: str) -> None:
        if (self.folder(name) / MANIFEST).exists():
            raise NameTakenError(
                f"The name {name!r} is taken. Continue it with `rltrack resume {quote(name)}`, "
                "or choose another with --name."
            )

    def create(self, name: str | None, stem: str, manifest: Manifest) -> str:
        """Take `name`, or one made from `stem`, and store what is needed to start or resume it."""
        try:
            (self.path / TRASH).mkdir(parents=True, exist_ok=True)  # while the disk has room
            with holding(self.path, math.inf):
                name = name or self.make_up_name(stem)
                self.check_unused(name)
                manifest.with_plugins().write(self.folder(name))
        except OSError as error:
            raise self._unwritable(error) from error
        return self.folder(name).name

    @contextmanager
    def drafting(self, name: str) -> Iterator[Path]:
        """Where to put a run together before `adopt`. `gc` removes what a kill leaves there."""
        draft = self.path / DRAFTS / uuid.uuid4().hex
        folder = Home(draft).folder(name)
        try:
            draft.mkdir(parents=True)
        except OSError as error:
            raise self._unwritable(error) from error
        try:
            with holding(draft, 0):
                folder.mkdir(parents=True)
                yield folder
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def adopt(self, folder: Path, name: str) -> Path:
        """Give `name` to a whole run's folder that lies elsewhere in the home, in one step."""
        target = self.folder(name)
        with holding(self.path, math.inf):
            if self.has(name):
                raise InputError(f"The name {name!r} is taken.")
            if target.exists() and (others := set(target.iterdir()) - {target / SPARE}):
                raise InputError(f"The name {name!r} is taken by {min(others)}, which is no run's.")
            shutil.rmtree(target, ignore_errors=True)
            target.parent.mkdir(exist_ok=True)
            return rename_locked(folder, target)

    def manifest(self, name: str) -> Manifest:
        return Manifest.read(self.find(name))

    @contextmanager
    def hold(self, name: str, patience: float = 2) -> Iterator[Lock]:
        """Be the one process, on any machine, that works on `name`."""
        with ExitStack() as stack:
            try:
                lock = stack.enter_context(holding(self.find(name), patience))
            except LockedError as error:
                raise InputError(
                    f"{name!r} is running in another process ({error.holder}). Stop that first, "
                    f"with: rltrack stop {quote(name)}"
                ) from None
            except FileNotFoundError:
                self.find(name)  # it was renamed or removed during the wait
                raise
            yield lock

    def holder(self, name: str) -> Claim | None:
        return holder_of(self.folder(name))

    def is_held(self, name: str) -> bool:
        return self.holder(name) is not None

    def make_up_name(self, stem: str) -> str:
        stem = re.sub(r"[\W_]+", "-", stem.lower())[:40].strip("-")
        name = dated = f"{stem}-{datetime.now():%m%d-%H%M}"
        count = 1
        while self.folder(name).exists():
            count += 1
            name = f"{dated}-{count}"
        return name

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot write in {self.path}: {error.strerror}. Set RLTRACK_HOME elsewhere."
        )


def _is_name(text: str) -> bool:
    return len(text) <= _MAX_NAME and bool(_NAME.fullmatch(text))


def is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def quote(name: str) -> str:
    """A name as it is typed in a shell."""
    return name if re.fullmatch(r"[\w.,+=@/-]+", name) else f'"{name}"'
