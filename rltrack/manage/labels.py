"""`tag`, `note`, `rename`, `rm` and `restore`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rltrack.analysis.lookup import find_parts
from rltrack.errors import InputError, suggest
from rltrack.integrations.mlflow.reserved_tags import RESERVED_PREFIXES
from rltrack.manage import moves
from rltrack.manage.sync import update_stores
from rltrack.redaction import redact
from rltrack.storage.home import Home, quote
from rltrack.storage.labels import TOP, Labels, PartLabels
from rltrack.tracking.backfill import backfill

# Within what MLflow accepts.
_KEY = re.compile(r"\w(?:[\w. -]|/(?=\w)){0,249}")
_LONGEST_TEXT = 2000


def tag(name: str, *tags: str, remove: bool = False, home: str | Path | None = None) -> list[str]:
    """Add or remove tags, and return all the tags that the run now has.

    Args:
        name: The run's name, or that of a part such as "lr/trial-3".
        *tags: Words, or KEY=VALUE pairs.
        remove: Remove them instead of adding them.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.tag("first", "baseline", "paper=icml")
    """
    place, given = Home(home), dict(map(_parse, tags))
    with _changing(name, place) as labels:
        for key, value in given.items():
            if not remove:
                labels.tags[key] = value
            elif labels.tags.pop(key, None) is None:
                raise InputError(f"{name!r} has no tag {key!r}. {suggest(key, labels.tags)}")
    return labels.written_tags()


def note(name: str, text: str, *, home: str | Path | None = None) -> str:
    """Set a run's note, and return it.

    Args:
        name: The run's name.
        text: The note. An empty one removes it.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.note("first", "Still improving at the end.")
    """
    with _changing(name, Home(home)) as labels:
        labels.note = _checked(text)
    return labels.note


def rename(old: str, new: str, *, home: str | Path | None = None) -> str:
    """Rename a run, a study or a sweep, also in MLflow and Optuna. Return the new name.

    Args:
        old: Its name now.
        new: Its new name.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.rename("mine", "draft")
    """
    place = Home(home)
    with moves.editing(place):
        return update_stores(moves.move_to_name(place.find(old), new, place), place).name


def rm(*names: str, home: str | Path | None = None) -> list[str]:
    """Move runs to the trash, and return their names.

    Args:
        *names: Names or globs.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.rm("draft*")
    """
    place = Home(home)
    with moves.editing(place):
        chosen = removable(names, place)
        for name in chosen:
            update_stores(moves.move_to_trash(place.find(name), place), place)
    return chosen


def removable(patterns: Sequence[str], home: Home) -> list[str]:
    """The names that these names and globs stand for, provided that none is running."""
    names = list(dict.fromkeys(name for pattern in patterns for name in home.matching(pattern)))
    if running := [name for name in names if home.is_held(name)]:
        raise InputError(
            f"Nothing was removed, as {', '.join(map(repr, running))} is running. Stop that first."
        )
    return names


def restore(removed: str, *, name: str | None = None, home: str | Path | None = None) -> str:
    """Bring a run back from the trash, and return its name.

    Args:
        removed: The name that it had. If several had it, the latest is restored.
        name: A new name for it, in case the old one is taken.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.restore("draft")
    """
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
        folder = update_stores(moves.move_from_trash(folder, name, place), place)
    backfill([folder.name], place)  # `mlflow gc` may have deleted its runs meanwhile
    return folder.name


@contextmanager
def _changing(name: str, home: Home) -> Iterator[PartLabels]:
    with moves.editing(home):
        top, _, pattern = name.partition("/")
        folder, part = home.find(top), TOP
        if pattern:
            found, *others = find_parts(top, pattern, home)
            if others:
                raise InputError(f"{name!r} matches {len(others) + 1} parts. Name one of them.")
            part = found.folder.relative_to(folder).as_posix()
        labels = Labels.read(folder)
        yield (own := labels.of(part))
        labels.write(folder)
        own.tags = Labels.read(update_stores(folder, home, prefers_local_tags=True)).of(part).tags


def _parse(text: str) -> tuple[str, str]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not _KEY.fullmatch(key) or key.lower().startswith(RESERVED_PREFIXES):
        raise InputError(
            f"{key!r} cannot be a tag. Write WORD or WORD=VALUE, where WORD has letters, digits, "
            "spaces and _ - . /, and begins with neither rltrack. nor mlflow."
        )
    return key, _checked(value)


def _checked(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise InputError(f"That is {len(text):,} characters, and at most {_LONGEST_TEXT:,} fit.")
    return redact(text.strip())
