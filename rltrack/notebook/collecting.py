"""`gc`: freeing the disk of the trash, of artifacts that are there twice, and of resume state."""

import filecmp
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, Literal
from uuid import uuid4

from filelock import FileLock, Timeout

from rltrack.errors import InputError, describe
from rltrack.notebook import moves
from rltrack.notebook.exchange import links_under
from rltrack.notebook.mlflow_purge import Purge
from rltrack.notebook.syncing import tell_stores
from rltrack.store.files import share_file
from rltrack.store.home import DRAFTS, Home
from rltrack.store.mlflow_embedded import read_id
from rltrack.store.mlflow_store import shares_disk
from rltrack.store.reader import RECORD, TRIALS, RunReader
from rltrack.training.checkpoints import Checkpoints

_DOOMED = ".doomed-"


@dataclass(frozen=True)
class Waste:
    name: str
    what: Literal["trash", "draft", "duplicates", "state"]
    size: int
    free: Callable[[], None]


@dataclass
class Garbage:
    waste: list[Waste] = field(default_factory=list)
    spared: dict[str, str] = field(default_factory=dict)
    """Why each of these stays in the trash."""

    def as_json(self) -> dict[str, Any]:
        return {
            "bytes": sum(one.size for one in self.waste),
            "items": [{"name": o.name, "what": o.what, "bytes": o.size} for o in self.waste],
            "spared": [{"name": name, "reason": why} for name, why in self.spared.items()],
        }


def gc(
    *, states: bool = False, dry_run: bool = False, home: str | Path | None = None
) -> dict[str, Any]:
    """Empty the trash for good. `states` also drops what finished runs need to be extended."""
    place = Home(home)
    garbage = find_garbage(place, states=states)
    if not dry_run:
        collect(garbage, place)
    return garbage.as_json() | {"freed": not dry_run}


def find_garbage(home: Home, *, states: bool) -> Garbage:
    garbage, purge = Garbage(), Purge(home)
    for folder in [*home.path.glob(f"{moves.TRASH}/{_DOOMED}*"), *moves.trashed(home)]:
        name = moves.name_of(folder)
        if reason := _reason_to_spare(folder, purge):
            garbage.spared[name] = reason
        else:
            size = _size([folder, *purge.folders_of(folder)])
            garbage.waste.append(Waste(name, "trash", size, partial(_destroy, folder, home)))
    for draft in filter(_is_abandoned, home.path.glob(f"{DRAFTS}/*")):
        name = next((folder.name for folder in draft.glob("runs/[!.]*")), draft.name)
        garbage.waste.append(Waste(name, "draft", _size([draft]), partial(_discard, draft, home)))
    for name in home.names():
        folder = home.path / "runs" / name
        if pairs := list(_duplicates(folder, home)):
            size = sum(copy.stat().st_size for _, copy in pairs)
            garbage.waste.append(Waste(name, "duplicates", size, partial(_share, name, home)))
        if states and (folder / "state").exists() and _has_finished(folder):
            size = _size([folder / "state"])
            garbage.waste.append(Waste(name, "state", size, partial(_drop_state, name, home)))
    return garbage


def collect(garbage: Garbage, home: Home) -> None:
    """Only what was found, and only if that still holds: a run may have been resumed since."""
    for waste in list(garbage.waste):
        try:
            with moves.editing(home):
                waste.free()
        except InputError as error:
            garbage.waste.remove(waste)
            garbage.spared[waste.name] = str(error)


def _reason_to_spare(folder: Path, purge: Purge) -> str | None:
    try:
        users = purge.registered_models_of(folder)
    except Exception as error:
        return f"MLflow cannot say whether a registered model uses it. {describe(error):.200}"
    return f"The registered model {users[0]} uses it." if users else None


def _destroy(folder: Path, home: Home) -> None:
    if not folder.name.startswith(_DOOMED):
        if not (folder.exists() and moves.is_trashed(tell_stores(folder, home))):
            raise InputError("It has been restored.")
        if reason := _reason_to_spare(folder, Purge(home)):
            raise InputError(reason)
        if (folder / TRIALS).exists():
            with _optuna().storage_of(folder, home):  # which refuses if it cannot be reached
                pass
        # From here on it cannot be restored, and the next `gc` finishes what a kill leaves.
        folder = folder.rename(folder.with_name(f"{_DOOMED}{uuid4().hex[:8]}-{folder.name}"))
    Purge(home).erase(folder)
    if (folder / TRIALS).exists():
        _optuna().delete_study(folder, home)
    if folder.is_symlink():  # what it points to may be another home's
        folder.unlink()
    else:
        (folder / TRIALS).unlink(missing_ok=True)
        shutil.rmtree(folder)


def _optuna() -> ModuleType:
    """It is slow to import, and only a study needs it."""
    return import_module("rltrack.notebook.optuna_studies")


def _is_abandoned(draft: Path) -> bool:
    """It is locked before anything is put in it."""
    if not (draft / "runs").exists():
        return False
    with suppress(Timeout), FileLock(draft / "lock", timeout=0):
        return True
    return False


def _discard(draft: Path, home: Home) -> None:
    for trials in draft.glob(f"runs/*/{TRIALS}"):
        _optuna().abandon_import(trials.parent, home)
    shutil.rmtree(draft, ignore_errors=True)


def _duplicates(folder: Path, home: Home) -> Iterator[tuple[Path, Path]]:
    """Each file of a run, with its copy among the artifacts of the home's own store."""
    for part, link in links_under(folder, read_id(home.path) or "").items():
        artifacts = home.path / "artifacts" / link["run_id"] / "artifacts"
        for copy in artifacts.rglob("*"):
            name = copy.relative_to(artifacts).as_posix()
            own = folder / part / name
            could_share = shares_disk(name) and own.is_file() and not own.samefile(copy)
            if (
                could_share
                and own.stat().st_dev == copy.stat().st_dev
                and filecmp.cmp(own, copy, False)
            ):
                yield own, copy


def _share(name: str, home: Home) -> None:
    with home.hold(name, patience=0):
        for own, copy in list(_duplicates(home.find(name), home)):
            share_file(own, copy)


def _has_finished(folder: Path) -> bool:
    with suppress(InputError):
        return (folder / RECORD).exists() and RunReader.read(folder).status == "FINISHED"
    return False


def _drop_state(name: str, home: Home) -> None:
    with home.hold(name, patience=0):
        if not _has_finished(home.find(name)):
            raise InputError("It has been resumed.")
        Checkpoints(home.find(name)).discard()


def _size(folders: Iterable[Path]) -> int:
    """Of the files whose every link lies in these folders."""
    paths = (path for folder in folders if not folder.is_symlink() for path in folder.rglob("*"))
    stats = (path.lstat() for path in paths if path.is_file())
    links = Counter((stat.st_ino, stat.st_size, stat.st_nlink) for stat in stats)
    return sum(size for (_, size, total), found in links.items() if found >= total)
