"""`import`: opening an archive, which may come from anyone, or monitor files."""

import json
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

from rltrack.config.schema import Component
from rltrack.errors import InputError, RunFailedError, naming_a_full_disk
from rltrack.notebook.disarming import check_inside, disarm
from rltrack.notebook.packing import HEADER, RUN, STUDY, is_local
from rltrack.notebook.syncing import sync
from rltrack.plugin.quarantine import IMPORTED, IS_TRUSTED
from rltrack.store.files import check_format, write_json
from rltrack.store.home import Home
from rltrack.store.journal import Journal
from rltrack.store.labels import Labels
from rltrack.store.reader import RunReader
from rltrack.tracking.cursor import Cursor
from rltrack.tracking.identity import make_independent
from rltrack.tracking.recipient import Recipient

MAX_GB = 10
_MOST_FILES = 1_000_000
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_ODD_CONTENT = (LookupError, TypeError, ValueError, AttributeError)
_ODD_PATHS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)


def import_(
    *paths: str | Path,
    name: str | None = None,
    env: str | None = None,
    experiment: str | None = None,
    max_gb: float = MAX_GB,
    trust: bool = False,
    home: str | Path | None = None,
) -> dict[str, Any]:
    """Make a run of an archive from `pack`, or of monitor files. Nothing in an archive is run.

    `code` lists what it names beyond registered envs and installed plugins. Without `trust`, each
    command that would run that asks for consent.
    """
    given = [Path(path) for path in paths]
    if any(path.suffix.lower() == ".zip" for path in given):
        if len(given) > 1 or env or experiment:
            raise InputError("An archive is imported alone, and without --env or --experiment.")
        return _import_archive(given[0], name, max_gb, trust, Home(home))
    if not given:
        raise InputError("Give an archive, or monitor files.")
    if name is None:
        raise InputError("Monitor files need a --name.")
    from rltrack.importing.monitors import import_monitors

    return import_monitors(given, name, Home(home), env=env, experiment=experiment)


def _import_archive(
    path: Path, name: str | None, max_gb: float, trust: bool, home: Home
) -> dict[str, Any]:
    from rltrack.policies.trust import calls_in_folder  # it imports torch

    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            _check_entries(archive, max_gb)
            header = json.loads(archive.read(HEADER))
            check_format(header["format"], path)
            home.check_unused(name := name or str(header["name"]))
            with naming_a_full_disk(), home.drafting(name) as folder:
                _extract(archive, folder)
                disarm(folder)
                trials = _bring_study(run := make_independent(folder), home)
                write_json(folder / IMPORTED, {IS_TRUSTED: trust, "params": trials})
                code = calls_in_folder(folder)
                _pass_over_messages(run, home)
                name = home.adopt(folder, name).name
    except (InputError, RunFailedError):
        raise
    except (*_DAMAGE, *_ODD_CONTENT, *_ODD_PATHS) as error:
        raise InputError(f"{path} is not a whole archive from `rltrack pack`: {error}") from error
    problems = sync(name, home=home.path)[name].problems
    return {
        "name": name,
        "archive": str(path),
        "code": code,
        "is_trusted": trust,
        "problems": problems,
    }


def _check_entries(archive: zipfile.ZipFile, max_gb: float) -> None:
    """No entry yields more than its stated size, and each is written as a plain file."""
    entries = archive.infolist()
    for entry in entries:
        check_inside(entry.filename)
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("it is compressed in another way.")  # with no bound on memory
    size = sum(entry.file_size for entry in entries) / 1e9
    if size > max_gb or len(entries) > _MOST_FILES:
        raise InputError(
            f"It would unpack to {size:.3g} GB in {len(entries):,} files. The limits are "
            f"{max_gb:g} GB, which --max-gb raises, and {_MOST_FILES:,} files."
        )


def _extract(archive: zipfile.ZipFile, folder: Path) -> None:
    for entry in archive.infolist():
        top, *inner = PurePosixPath(entry.filename).parts
        if entry.filename == STUDY:
            target = folder.with_name(f".{STUDY}")
        elif top == RUN and inner and not (entry.is_dir() or is_local(Path(*inner))):
            target = folder.joinpath(*inner)
        else:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(entry) as source, target.open("xb") as file:
            shutil.copyfileobj(source, file)


def _pass_over_messages(run: RunReader, home: Home) -> None:
    """Or the console would print its whole history again."""
    console = Recipient(Component(name="console"), home.path)
    for part in run.family():
        size = Journal(part.folder).size()
        Cursor(size, size).write(console.cursor_in(part.folder))


def _bring_study(run: RunReader, home: Home) -> list[Any]:
    """Returns the params of its trials, which a resume may train."""
    labels, database = Labels.read(run.folder), run.folder.with_name(f".{STUDY}")
    labels.agreed, labels.optuna_is_behind = {}, database.exists()
    labels.write(run.folder)
    if database.exists():
        from rltrack.notebook.optuna_studies import import_study

        return import_study(database, run, home)
    return []
