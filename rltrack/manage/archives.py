"""`pack` and `import`: a run as one archive, which may come from anyone."""

import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from rltrack.config.schema import Component
from rltrack.config.secrets import References
from rltrack.config.yaml_io import dump_yaml, read_yaml
from rltrack.core.references import IMPORTED, IS_TRUSTED
from rltrack.errors import InputError, RunFailedError, naming_a_full_disk
from rltrack.manage.sync import sync
from rltrack.media.files import check_output_path
from rltrack.storage.files import FORMAT, check_format, read_json, write_atomically, write_json
from rltrack.storage.home import Home
from rltrack.storage.journal import JOURNAL, Cursor, Journal
from rltrack.storage.labels import LABELS, Labels
from rltrack.storage.manifest import MANIFEST, Manifest
from rltrack.storage.record import CODE, TRIALS, RunRecord
from rltrack.system.windows import once_closed
from rltrack.tracking.code import DIFF, INDEX, IS_LOGGED, PACKAGES
from rltrack.tracking.repair import make_independent
from rltrack.tracking.shipping import LoggerTarget

HEADER, RUN, STUDY = "archive.json", "run", "optuna.db"
"""An archive's entries: what it is, the run's folder, and a study's trials."""

PACKING = ".packing-"
"""Begins the name of a pack's scratch folder, and of the run's file that says where that is."""

_NEVER_PACKED = ("secrets.json", "lock", "delivered", "mlflow.json", "mlflow.*.json", ".*")
_HARMLESS_LOGGERS = ("mlflow", "console")
MAX_GB = 10
_MOST_FILES = 1_000_000
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_ODD_CONTENT = (LookupError, TypeError, ValueError, AttributeError)
_ODD_PATHS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)


def pack(name: str, output: str | Path, *, home: str | Path | None = None) -> dict[str, Any]:
    """Write a run, a study or a sweep to an archive that `import_` opens in another home.

    It returns a dict, whose `source_files` lists the code in the archive. Data files, the git diff
    and secrets are left out.

    Args:
        name: Its name.
        output: The .zip file to write.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.pack("first", "first.zip")
    """
    place, output = Home(home), Path(output)
    check_output_path(output, "run", [".zip"])
    run = RunRecord.named(place, name)
    _check_for_old_secrets(run)
    with place.hold(name), _scratch_beside(output, run.folder) as scratch:
        draft = scratch / "archive"
        inner = (path.relative_to(run.folder) for path in sorted(run.folder.rglob("*")))
        files = {
            f"{RUN}/{path.as_posix()}": run.folder / path
            for path in inner
            if (run.folder / path).is_file() and not _is_never_packed(path) and path != Path(DIFF)
        }
        Labels.read(run.folder).model_copy(update={"agreed": {}}).write(scratch)
        files[f"{RUN}/{LABELS}"] = scratch / LABELS
        if run.file(TRIALS):
            from rltrack.tuning.storage import export_study

            export_study(run, place, files.setdefault(STUDY, scratch / STUDY))
        with zipfile.ZipFile(
            draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            archive.writestr(HEADER, json.dumps({"format": FORMAT, "name": run.folder.name}))
            for entry, path in files.items():
                archive.write(path, entry)
        once_closed(draft.replace, output)
    names = (entry.removeprefix(f"{RUN}/") for entry in files)
    code = [one for one in names if one.startswith(f"{CODE}/") and one not in (INDEX, PACKAGES)]
    return {
        "name": run.folder.name,
        "archive": str(output),
        "bytes": output.stat().st_size,
        "source_files": code,
        "not_included": ["data files", "uncommitted diff", "secrets.json"],
    }


def import_(
    *paths: str | Path,
    name: str | None = None,
    env: str | None = None,
    experiment: str | None = None,
    returns: str | None = None,
    max_gb: float = MAX_GB,
    trust: bool = False,
    home: str | Path | None = None,
) -> dict[str, Any]:
    """Add a run from an archive or from other tools' logs, and return a dict that describes it.

    Nothing in an archive is run. The result's `code` lists what its config names, other than
    registered envs and installed plugins.

    Args:
        *paths: One archive from `pack`, or files and folders of logs: TensorBoard's event files,
            monitor files, `progress.csv`, `progress.txt` or `evaluations.npz`.
        name: The new run's name. Logs need one.
        env: For logs, the env's id, instead of the one in the files.
        experiment: For logs, the name of the MLflow experiment.
        returns: For logs, the tag of the returns, if it is none of the usual ones.
        max_gb: The largest size that an archive may unpack to.
        trust: Let later commands run the code that the archive names, without their own `trust`.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.import_("first.zip", name="from-a-colleague")
    """
    given = [Path(path) for path in paths]
    if any(path.suffix.lower() == ".zip" for path in given):
        if len(given) > 1 or env or experiment or returns:
            raise InputError(
                "An archive is imported alone, and without --env, --experiment or --returns."
            )
        return _import_archive(given[0], name, max_gb, trust, Home(home))
    if not given:
        raise InputError("Give an archive, or logs.")
    if name is None:
        raise InputError("Logs need a --name.")
    from rltrack.manage.import_logs import import_logs

    return import_logs(given, name, Home(home), env=env, experiment=experiment, returns=returns)


def scratch_of(note: Path) -> Path:
    return Path(os.fsdecode(note.read_bytes()), f"{note.name}.tmp")


@contextmanager
def _scratch_beside(output: Path, folder: Path) -> Iterator[Path]:
    """A note in the run's `folder` lets `gc` find what a kill leaves."""
    note = folder / f"{PACKING}{uuid.uuid4().hex}"
    scratch = output.absolute().with_name(f"{note.name}.tmp")
    with ExitStack() as cleanup:
        cleanup.callback(note.unlink, missing_ok=True)
        with suppress(OSError):  # packing to another disk is a way out of a full one
            note.write_bytes(bytes(scratch.parent))
        try:
            scratch.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"Cannot write in {output.parent}: {error.strerror}.") from error
        cleanup.callback(shutil.rmtree, scratch)
        yield scratch


def _is_never_packed(path: Path) -> bool:
    """Of a path in a run's folder. What a callback has logged may have any name."""
    is_users = "artifacts" in path.parts[:-1] or path.parts[0] == CODE
    return not is_users and any(fnmatch(part, one) for part in path.parts for one in _NEVER_PACKED)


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
                _sanitize(folder)
                trials = _import_trials(run := make_independent(folder), home)
                write_json(folder / IMPORTED, {IS_TRUSTED: trust, "params": trials})
                code = calls_in_folder(folder)
                _skip_old_messages(run, home)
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
        _check_inside(entry.filename)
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
        elif top == RUN and inner and not (entry.is_dir() or _is_never_packed(Path(*inner))):
            target = folder.joinpath(*inner)
        else:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(entry) as source, target.open("xb") as file:
            shutil.copyfileobj(source, file)


def _sanitize(folder: Path) -> None:
    """Make sure that an imported run contacts no host, and names no file outside its folder."""
    stored = read_json(folder / MANIFEST)
    _remove_destinations(stored)
    manifest = Manifest.model_validate(stored)
    if not (manifest.config or manifest.definition.base):
        raise LookupError("its manifest has no config")
    manifest.model_copy(update={"stored_code": False}).write(folder)
    for path in [*folder.rglob("config.yaml"), *folder.rglob("best.yaml")]:
        config = read_yaml(path).data
        before = deepcopy(config)
        _remove_destinations(config)
        if config != before:
            write_atomically(path, dump_yaml(config).encode())

    for journal in folder.rglob(JOURNAL):  # or a logger would send whatever file it names
        for event, _ in Journal(journal.parent).read():
            _check_inside(str(event.get("name", "")))
    for run in RunRecord.read(folder).family():
        _check_inside(run.summary.representative or "")
    index = read_json(folder / INDEX) if (folder / INDEX).exists() else {"files": {}}
    for stored_file in index["files"].values():
        _check_inside(stored_file)
    if index.get(IS_LOGGED):
        write_json(folder / INDEX, index | {IS_LOGGED: False})


def _remove_destinations(data: Any) -> None:
    """Loggers, storages and clusters, at any depth and in any spelling."""
    for item in data if isinstance(data, list) else ():
        _remove_destinations(item)
    for key, value in data.items() if isinstance(data, dict) else ():
        words = [word.strip().lower() for word in str(key).split(".")]
        if words[0] == "loggers":
            names = [one.get("name") if isinstance(one, dict) else one for one in value]
            data[key] = [{"name": name} for name in _HARMLESS_LOGGERS if name in names]
        elif words == ["log_code"]:  # a rerun would send the diff of this user's repository
            data[key] = False
        elif words[0] == "slurm":  # whose `setup` is lines of bash
            data[key] = {}
        elif words[-1] in ("storage", "scheduler") and words[0] != "agent":
            data[key] = None
        elif words[0] not in ("env", "eval", "agent", "buffer", "noise", "callbacks", "space"):
            _remove_destinations(value)


def _check_inside(name: str) -> None:
    if (path := PureWindowsPath(name)).anchor or ".." in path.parts:
        raise InputError(f"The archive is refused: {name!r} lies outside its run's folder.")


def _import_trials(run: RunRecord, home: Home) -> list[Any]:
    """Returns the params of its trials, which a resume may train."""
    labels, database = Labels.read(run.folder), run.folder.with_name(f".{STUDY}")
    labels.agreed, labels.optuna_is_behind = {}, database.exists()
    labels.write(run.folder)
    if database.exists():
        from rltrack.tuning.storage import import_study

        return import_study(database, run, home)
    return []


def _skip_old_messages(run: RunRecord, home: Home) -> None:
    """Or the console would print its whole history again."""
    console = LoggerTarget(Component(name="console"), home.path)
    for part in run.family():
        size = Journal(part.folder).size()
        Cursor(size, size).write(console.cursor_in(part.folder))


def _check_for_old_secrets(run: RunRecord) -> None:
    """rltrack 0.1.0 left them in the manifest and in checkpoints, which cannot be rewritten."""
    references = References()
    references.conceal(json.loads((run.folder / MANIFEST).read_bytes()), ())
    if secrets := [key for key in references.secrets if "tune.space" not in key]:
        raise InputError(
            f"{run.info.name!r} is from an earlier release, whose files hold the secret "
            f"{secrets[0]}. Hand over its policy with `rltrack export`, or train it again."
        )
