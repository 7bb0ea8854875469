"""`rm` and `restore`."""

from collections.abc import Sequence
from pathlib import Path

from rltrack.errors import InputError, suggest
from rltrack.notebook import moves
from rltrack.notebook.syncing import tell_stores
from rltrack.store.home import Home, quote
from rltrack.tracking.sync import sync_runs


def removable(patterns: Sequence[str], home: Home) -> list[str]:
    """The names that these names and globs stand for, provided that none is running."""
    names = list(dict.fromkeys(name for pattern in patterns for name in home.matching(pattern)))
    if running := [name for name in names if home.is_held(name)]:
        raise InputError(
            f"Nothing was removed, as {', '.join(map(repr, running))} is running. Stop that first."
        )
    return names


def rm(*names: str, home: str | Path | None = None) -> list[str]:
    """Move runs, named or matched by globs, to the trash. Returns their names."""
    place = Home(home)
    with moves.editing(place):
        chosen = removable(names, place)
        for name in chosen:
            tell_stores(moves.move_to_trash(place.find(name), place), place)
    return chosen


def restore(removed: str, *, name: str | None = None, home: str | Path | None = None) -> str:
    """Bring back the latest run that was removed under this name, perhaps under another `name`."""
    place = Home(home)
    with moves.editing(place):
        latest = {moves.name_of(folder): folder for folder in moves.trashed(place)}
        if not (folder := latest.get(place.folder(removed).name)):
            raise InputError(f"The trash has no {removed!r}. {suggest(removed, latest)}".strip())
        if place.has(name := name or removed):
            raise InputError(
                f"The name {name!r} is taken. Choose another: "
                f"rltrack restore {quote(removed)} --name NEW"
            )
        folder = tell_stores(moves.move_from_trash(folder, name, place), place)
    sync_runs([folder.name], place)  # MLflow may have emptied its bin meanwhile
    return folder.name
