"""Moving a run's folder: to another name, to the trash, and back.

Each is one rename, so a kill leaves it done or undone. MLflow and Optuna follow in sync.py.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from rltrack.config.variables import leaves
from rltrack.errors import InputError, is_disk_full
from rltrack.integrations.mlflow.store import LINKS, read_links
from rltrack.storage.home import TRASH, Home
from rltrack.storage.labels import OPTUNA_IS_BEHIND, Agreed, Labels
from rltrack.storage.lock import holding, rename_locked
from rltrack.storage.manifest import MANIFEST, Manifest
from rltrack.storage.record import RECORD, TRIALS, RunRecord, is_finished, is_started, read_identity
from rltrack.tracking.repair import counts_as_copy, duplicates_of, update_identity

SHARES_STORES = ".shares-stores"
"""An empty file in a removed run: that its MLflow runs and its Optuna study are another's too."""


@contextmanager
def editing(home: Home) -> Iterator[None]:
    """Be the one process that labels or moves runs. Training never waits for this."""
    if not home.path.is_dir():
        raise InputError(f"There are no runs in {home.path}.")
    with FileLock(home.path / "labels.lock"):
        yield


def trashed(home: Home) -> list[Path]:
    """Folders named like `NAME~2`. Of those with one name, the latest comes last."""
    folders = (manifest.parent for manifest in home.path.glob(f"{TRASH}/[!.]*~*/{MANIFEST}"))
    return sorted(folders, key=lambda folder: (name_of(folder), len(folder.name), folder.name))


def is_trashed(folder: Path) -> bool:
    return folder.parent.name == TRASH


def name_of(folder: Path) -> str:
    return folder.name.partition("~")[0]


def move_to_name(folder: Path, name: str, home: Home) -> Path:
    with _locked(folder, home):
        _separate_from_duplicates(folder, home)
        _mark_moved(folder)
        moved = home.adopt(folder, name)
        _update_identity(moved)
    return moved


def move_to_trash(folder: Path, home: Home) -> Path:
    earlier = [one for one in trashed(home) if name_of(one) == folder.name]
    number = int(earlier[-1].name.partition("~")[2]) + 1 if earlier else 1
    target = home.path / TRASH / f"{folder.name}~{number}"
    with _locked(folder, home):
        try:
            _separate_from_duplicates(folder, home)
            _mark_moved(folder, was_deleted=False)
        except OSError as error:
            if not is_disk_full(error):
                raise
            _mark_moved_on_full_disk(folder)
        target.parent.mkdir(exist_ok=True)
        return rename_locked(folder, target)


def move_from_trash(folder: Path, name: str, home: Home) -> Path:
    _mark_moved(folder, was_deleted=True)
    (folder / SHARES_STORES).unlink(missing_ok=True)
    with holding(folder, math.inf):
        moved = home.adopt(folder, name)
        _update_identity(moved)
    return moved


@contextmanager
def _locked(folder: Path, home: Home) -> Iterator[None]:
    if folder.is_symlink() and folder.resolve().parent == folder.parent:
        raise InputError(f"{folder} is only a link to {folder.resolve().name!r}.")
    if user := next(_unfinished_that_start_from(folder.name, home), None):
        raise InputError(
            f"{user!r} has not finished, and takes its first weights from {folder.name!r}. "
            "Finish or remove that first."
        )
    with home.hold(folder.name):
        yield


def _separate_from_duplicates(folder: Path, home: Home) -> None:
    """Make sure that it no longer shares its MLflow runs with a folder that was copied by hand."""
    _update_identity(folder)
    for duplicate in duplicates_of(folder, read_identity(folder).uid):
        with (
            suppress(InputError),
            home.hold(duplicate.name, patience=0),
        ):  # a running one has done so
            _update_identity(duplicate)


def _unfinished_that_start_from(name: str, home: Home) -> Iterator[str]:
    """Studies and sweeps, which look up their `init` again for each job."""
    for other in home.names():
        with suppress(InputError):  # a damaged one holds up nothing
            definition = Manifest.read(home.find(other)).definition.model_dump()
            if any(
                path[-1:] == ("init",) and "agent" not in path and value == name
                for path, value in leaves(definition)
            ) and not is_finished(home.folder(other)):
                yield other


def _update_identity(folder: Path) -> None:
    if is_started(folder):
        with suppress(InputError):  # a damaged run can still be removed
            update_identity(folder)


def _mark_moved(folder: Path, was_deleted: bool | None = None) -> None:
    """Make sure that the move will count as the latest change, whatever was left undone before."""
    labels = Labels.read(folder)
    labels.optuna_is_behind = (folder / TRIALS).exists()
    for link in read_links(folder).values():
        if was_deleted is not None:
            labels.agreed.setdefault(link["run_id"], Agreed()).is_deleted = was_deleted
    labels.write(folder)


def _mark_moved_on_full_disk(folder: Path) -> None:
    """An empty file needs no space. What a copy still shares stays with the other folder."""
    uid = read_identity(folder).uid
    is_shared = any(read_identity(duplicate).uid == uid for duplicate in duplicates_of(folder, uid))
    with suppress(InputError, FileNotFoundError):  # it is damaged, or has not started
        is_shared |= counts_as_copy(RunRecord.read(folder))
    if is_shared:
        (folder / SHARES_STORES).touch()
        for record in folder.rglob(RECORD):
            record.with_name(LINKS).unlink(missing_ok=True)
    elif (folder / TRIALS).exists():
        (folder / OPTUNA_IS_BEHIND).touch()
