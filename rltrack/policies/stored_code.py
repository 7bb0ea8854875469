"""Running on the code that a run has stored, in place of the files as they are now."""

import hashlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    chdir,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from uuid import uuid4

import gymnasium
from filelock import FileLock

from rltrack.analysis.lookup import top_of
from rltrack.core.references import COPIES, IMPORTED
from rltrack.errors import InputError
from rltrack.storage.files import read_json, write_atomically
from rltrack.storage.home import Home
from rltrack.storage.manifest import MANIFEST, Manifest
from rltrack.storage.record import CODE, RunRecord
from rltrack.system.windows import link
from rltrack.tracking.code import INDEX

_MISSING_CODE = re.compile(r"There is no file \S.*\.py\b|No module named|came in an archive")


def is_on_stored_code(run: RunRecord) -> bool:
    folder = top_of(run).info.folder
    return (folder / MANIFEST).exists() and Manifest.read(folder).stored_code


def code_of(run: RunRecord, home: Home, *, stored: bool) -> AbstractContextManager[None]:
    """The block imports the run's stored files if that is asked for."""
    top = top_of(run)
    if stored and (
        path := top.file(INDEX)
    ):  # a run in MLflow has only the files that are asked for
        for name in filter(_is_stored_file, read_json(path)["files"].values()):
            if not (top.file(name) or top.is_local):
                raise InputError(
                    f"MLflow has only the names and hashes of the files of {top.info.name!r}, as "
                    "it was trained without log_code. Ask for its archive, from `rltrack pack`."
                )
    return code_in(top.info.folder, home, stored=stored)


def code_in(folder: Path, home: Home, *, stored: bool) -> AbstractContextManager[None]:
    return _importing(folder, home) if stored else _offering(folder / INDEX)


def working_folder_of(folder: Path) -> AbstractContextManager[None]:
    """Where a run was started, if that is still there, since its env may read files from it."""
    is_ours = (folder / INDEX).exists() and not (folder / IMPORTED).exists()
    index = read_json(folder / INDEX) if is_ours else {}
    place = index.get("working_folder")
    if place and os.access(place, os.X_OK):
        return chdir(place)
    if place:
        logging.getLogger("rltrack").warning(
            "Warning: %r was started in %s, which is gone. Its relative paths now begin in %s.",
            *(folder.name, place, Path.cwd()),
        )
    return nullcontext()


def _is_stored_file(name: str) -> bool:
    return name.startswith(f"{CODE}/") and ".." not in Path(name).parts


@contextmanager
def _offering(index: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        is_missing = _MISSING_CODE.search(str(error))
        if is_missing and index.exists() and read_json(index)["files"]:
            raise InputError(
                f"{error}\nTo run the copies in {index.parent} instead, add --stored-code."
            ) from error.__cause__
        raise


@contextmanager
def _importing(folder: Path, home: Home) -> Iterator[None]:
    in_use = ExitStack()
    roots, files = _unpack(folder, home, in_use)
    packages = {file.parts[0].removesuffix(".py") for _, file in files}

    def take_modules() -> dict[str, object]:
        names = [name for name in sys.modules if name.partition(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}

    modules, path, copies, envs = take_modules(), [*sys.path], {**COPIES}, {**gymnasium.registry}
    COPIES.update({str(root): str(copy) for root, copy in roots.items()})
    COPIES.update({str(root / file): str(roots[root] / file) for root, file in files})
    warnings.filterwarnings("ignore", ".*Overriding environment")  # the copy registers it again
    sys.path[:0] = map(str, roots.values())
    try:
        yield
    finally:
        in_use.close()
        take_modules()
        sys.modules.update(modules)  # type: ignore[arg-type]
        sys.path[:] = path
        COPIES.clear()
        COPIES.update(copies)
        gymnasium.registry.update(envs)


def _unpack(
    folder: Path, home: Home, in_use: ExitStack
) -> tuple[dict[Path, Path], list[tuple[Path, Path]]]:
    """The copy of each folder that was imported from; and each file, as such a folder and a path.

    The same code always gets the same place, since a checkpoint knows a class by its file.
    `gc` spares that place until `in_use` is closed.
    """
    if not (folder / INDEX).exists():
        raise InputError(f"{folder.name!r} has stored no code.")
    index, contents = read_json(folder / INDEX), {}
    for stored in index["files"].values():
        if not (_is_stored_file(stored) and (file := folder / stored).is_file()):
            raise InputError(f"{folder.name!r} has lost its {stored}.")
        contents[Path(stored).relative_to(CODE)] = file.read_bytes()
    if altered := [*index["starred"], *(one for one in index["left_out"] if one.endswith(".py"))]:
        logging.getLogger("rltrack").warning(
            "Warning: %s held a secret or was too large, so it was not stored as it was.",
            ", ".join(altered),
        )
    digest = hashlib.sha256(repr([index["roots"], contents]).encode()).hexdigest()[:16]
    place = home.path / CODE / digest
    lock = place.with_name(f"{digest}.{uuid4().hex}.lock")
    in_use.callback(lock.unlink, missing_ok=True)
    in_use.enter_context(FileLock(lock))
    roots = {Path(root): place / str(number) for number, root in enumerate(index["roots"])}
    files = [(Path(index["roots"][int(one.parts[0])]), Path(*one.parts[1:])) for one in contents]
    for name, content in contents.items():
        if not (place / name).is_file() or (place / name).read_bytes() != content:
            write_atomically(place / name, content, durable=False)
    for root, inner in {(root, inner) for root, file in files for inner in file.parents}:
        _link_data(root / inner, roots[root] / inner)
    return roots, files


def _link_data(original: Path, copy: Path) -> None:
    """Code finds its maps and models beside itself, and those are not stored."""
    for entry in original.glob("[!._]*"):
        if entry.suffix != ".py" and not copy.is_relative_to(entry):
            with suppress(OSError):
                link(entry, copy / entry.name)
