"""`gc`: freeing the disk of the trash, of leftovers, of what is there twice, and of resume state.

It needs no free space: files go first, and then the databases have room to follow.
"""

import filecmp
import os
import re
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

from rltrack.config.variables import SECRETS
from rltrack.errors import DiskFullError, InputError, describe, naming_a_full_disk
from rltrack.integrations.mlflow.purge import (
    ModelRegistry,
    artifact_copies,
    artifact_folders,
    purge_run,
)
from rltrack.integrations.mlflow.runs import read_logged_runs
from rltrack.integrations.mlflow.store import LINKS, existing_store_name, links_under
from rltrack.manage import moves
from rltrack.manage.archives import PACKING, scratch_of
from rltrack.manage.sync import update_stores
from rltrack.storage.files import DamagedFileError, share_file
from rltrack.storage.home import DRAFTS, TRASH, Home
from rltrack.storage.labels import TOP, Labels
from rltrack.storage.lock import holder_of
from rltrack.storage.manifest import MANIFEST
from rltrack.storage.record import CODE, RECORD, TRIALS, is_finished
from rltrack.system.windows import once_closed
from rltrack.training.checkpoints import Checkpoints

_DELETING = ".doomed-"
_NEEDED_TO_ERASE = (MANIFEST, RECORD, TRIALS, LINKS, SECRETS, moves.SHARES_STORES)


@dataclass(frozen=True)
class GarbageItem:
    name: str
    what: Literal["trash", "draft", "code", "duplicates", "state"]
    size: int
    free: Callable[[], None]


@dataclass
class Garbage:
    items: list[GarbageItem] = field(default_factory=list)
    spared: dict[str, str] = field(default_factory=dict)
    """Why each of these stays in the trash."""

    def as_json(self) -> dict[str, Any]:
        return {
            "bytes": sum(one.size for one in self.items),
            "items": [{"name": o.name, "what": o.what, "bytes": o.size} for o in self.items],
            "spared": [{"name": name, "reason": why} for name, why in self.spared.items()],
        }


def gc(
    *, states: bool = False, dry_run: bool = False, home: str | Path | None = None
) -> dict[str, Any]:
    """Empty the trash for good, and return a dict of what was freed.

    Args:
        states: Also delete the training state of finished runs. They then cannot be extended.
        dry_run: Delete nothing, and only return what would be freed.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        print(rltrack.gc(dry_run=True))
    """
    place = Home(home)
    garbage = find_garbage(place, states=states)
    if not dry_run:
        collect(garbage, place)
    return garbage.as_json() | {"freed": not dry_run}


def find_garbage(home: Home, *, states: bool) -> Garbage:
    garbage, registry = Garbage(), ModelRegistry(home.path)
    for note in home.path.glob(f"*/*/{PACKING}*"):
        if note.is_file() and not holder_of(note.parent):
            name, size = moves.name_of(note.parent), _size([scratch_of(note)])
            garbage.items.append(GarbageItem(name, "draft", size, partial(_discard_scratch, note)))
    for copy in home.path.glob(f"{CODE}/*"):
        if copy.is_dir() and _is_unused(copy):
            name = f"{CODE}/{copy.name}"
            garbage.items.append(
                GarbageItem(name, "code", _size([copy]), partial(_drop_code, copy))
            )
    for folder in [*home.path.glob(f"{TRASH}/{_DELETING}*"), *moves.trashed(home)]:
        name = re.sub(rf"^{re.escape(_DELETING)}\w+-", "", moves.name_of(folder))
        if reason := _reason_to_keep(folder, registry):
            garbage.spared[name] = reason
        else:
            size = _size([folder, *artifact_folders(folder, home.path)])
            delete = partial(_delete_trashed, folder, _name_while_deleting(folder), home)
            garbage.items.append(GarbageItem(name, "trash", size, delete))
    for draft in filter(_is_abandoned, home.path.glob(f"{DRAFTS}/*")):
        name = next((folder.name for folder in draft.glob("runs/[!.]*")), draft.name)
        garbage.items.append(
            GarbageItem(name, "draft", _size([draft]), partial(_discard, draft, home))
        )
    for name in home.names():
        folder = home.path / "runs" / name
        if pairs := list(_duplicates(folder, home)):
            size = sum(copy.stat().st_size for _, copy in pairs)
            garbage.items.append(GarbageItem(name, "duplicates", size, partial(_share, name, home)))
        if states and (found := _states_in(folder)) and _has_finished(folder):
            size = _size(found)
            garbage.items.append(GarbageItem(name, "state", size, partial(_drop_state, name, home)))
    return garbage


def collect(garbage: Garbage, home: Home) -> None:
    """Only what was found, and only if that still holds: a run may have been resumed since."""
    pending = list(garbage.items)
    for _ in range(2):  # the rest may have made room for a database's journal
        pending = [item for item in pending if _fails_on_full_disk(item, garbage, home)]
    for item in pending:
        garbage.spared[item.name] = "The disk is too full to finish. The next gc will."


def _fails_on_full_disk(item: GarbageItem, garbage: Garbage, home: Home) -> bool:
    try:
        with moves.editing(home), naming_a_full_disk():
            item.free()
    except InputError as error:
        garbage.items.remove(item)
        garbage.spared[item.name] = str(error)
    except DiskFullError:
        return True
    return False


def _reason_to_keep(folder: Path, registry: ModelRegistry) -> str | None:
    try:
        users = registry.versions_that_use(folder)
    except Exception as error:
        return f"MLflow cannot say whether a registered model uses it. {describe(error):.200}"
    return f"The registered model {users[0]} uses it." if users else None


def _name_while_deleting(folder: Path) -> Path:
    """Under this name it cannot be restored, and the next `gc` finishes what a kill leaves."""
    prefix = "" if folder.name.startswith(_DELETING) else f"{_DELETING}{uuid4().hex[:8]}-"
    return folder.with_name(prefix + folder.name)


def _delete_trashed(folder: Path, renamed: Path, home: Home) -> None:
    if not renamed.exists():
        if folder.exists():
            update_stores(folder, home)
        if not folder.exists() or _is_restored_in_mlflow(folder, home):
            raise InputError("It has been restored.")
        if reason := _reason_to_keep(folder, ModelRegistry(home.path)):
            raise InputError(reason)
        if _owns_a_study(folder):
            with _optuna().storage_of(folder, home):  # which refuses if it cannot be reached
                pass
        once_closed(folder.rename, renamed)
    _erase(renamed, home)


def _is_restored_in_mlflow(folder: Path, home: Home) -> bool:
    """Though its folder could not follow, for want of its name or of space."""
    if link := links_under(folder, existing_store_name(home.path)).get(TOP):
        with suppress(DamagedFileError):
            agreed = Labels.read(folder).agreed.get(link["run_id"])
            if agreed and agreed.is_deleted:
                logged = read_logged_runs(home.path, [link]).get(link["run_id"])
                return bool(logged and not logged.is_deleted)
    return False


def _owns_a_study(folder: Path) -> bool:
    return (folder / TRIALS).exists() and not (folder / moves.SHARES_STORES).exists()


def _erase(folder: Path, home: Home) -> None:
    is_link = folder.is_symlink()  # what it points to may be another home's
    if not is_link:
        _make_room(folder)
    purge_run(folder, home.path)
    if _owns_a_study(folder):
        _optuna().delete_study(folder, home)
    if is_link:
        folder.unlink()
    else:
        (folder / TRIALS).unlink(missing_ok=True)
        shutil.rmtree(folder)


def _make_room(folder: Path) -> None:
    for place, _, files in os.walk(folder):
        for name in set(files).difference(_NEEDED_TO_ERASE):
            Path(place, name).unlink()


def _optuna() -> ModuleType:
    """It is slow to import, and only a study needs it."""
    return import_module("rltrack.tuning.storage")


def _is_abandoned(draft: Path) -> bool:
    """It is locked before anything is put in it."""
    return (draft / "runs").exists() and not holder_of(draft)


def _is_free(lock: Path) -> bool:
    with suppress(Timeout), FileLock(lock, timeout=0):
        return True
    return False


def _discard_scratch(note: Path) -> None:
    shutil.rmtree(scratch_of(note), ignore_errors=True)
    note.unlink(missing_ok=True)


def _is_unused(code: Path) -> bool:
    return all(map(_is_free, code.parent.glob(f"{code.name}.*.lock")))


def _drop_code(code: Path) -> None:
    """It was unpacked for --stored-code, which does so again when it needs to."""
    if not _is_unused(code):
        raise InputError("It is in use.")
    shutil.rmtree(code)
    for lock in code.parent.glob(f"{code.name}.*.lock"):
        lock.unlink(missing_ok=True)


def _discard(draft: Path, home: Home) -> None:
    for trials in list(draft.glob(f"runs/*/{TRIALS}")):
        _make_room(trials.parent)
        _optuna().abandon_import(trials.parent, home)
    shutil.rmtree(draft, ignore_errors=True)


def _duplicates(folder: Path, home: Home) -> Iterator[tuple[Path, Path]]:
    """Each file of a run, with its copy among the artifacts of the home's own store."""
    for own, copy in artifact_copies(folder, home.path):
        can_share = own.is_file() and own.stat().st_dev == copy.stat().st_dev
        if can_share and not own.samefile(copy) and filecmp.cmp(own, copy, False):
            yield own, copy


def _share(name: str, home: Home) -> None:
    with home.hold(name, patience=0):
        for own, copy in list(_duplicates(home.find(name), home)):
            share_file(own, copy)


def _has_finished(folder: Path) -> bool:
    with suppress(InputError):
        return is_finished(folder)
    return False


def _drop_state(name: str, home: Home) -> None:
    with home.hold(name, patience=0):
        if not _has_finished(home.find(name)):
            raise InputError("It has been resumed.")
        for state in _states_in(home.find(name)):
            Checkpoints(state.parent).discard()


def _states_in(folder: Path) -> list[Path]:
    """A run's or its cells' own, or else those of seeds that were trained as separate jobs."""
    jobs = [folder, *folder.glob("cell-*")]
    return [state for job in jobs for name in ("state", "seed-*/state") for state in job.glob(name)]


def _size(folders: Iterable[Path]) -> int:
    """Of the files whose every link lies in these folders."""
    paths = (path for folder in folders if not folder.is_symlink() for path in folder.rglob("*"))
    stats = (path.lstat() for path in paths if path.is_file())
    links = Counter((stat.st_ino, stat.st_size, stat.st_nlink) for stat in stats)
    return sum(size for (_, size, total), found in links.items() if found >= total)
