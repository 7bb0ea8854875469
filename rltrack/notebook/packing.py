"""`pack`: a run, a study or a sweep as one archive, without what belongs to this home."""

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from rltrack.config.concealing import References
from rltrack.errors import InputError
from rltrack.media.files import check_output_path
from rltrack.store.files import FORMAT
from rltrack.store.home import MANIFEST, Home
from rltrack.store.labels import LABELS, Labels
from rltrack.store.reader import CODE, TRIALS, RunReader
from rltrack.tracking.code import DIFF, INDEX, PACKAGES

HEADER, RUN, STUDY = "archive.json", "run", "optuna.db"
"""An archive's entries: what it is, the run's folder, and a study's trials."""

PACKING = ".packing-"
"""Begins the name of a pack's scratch folder, and of the run's file that says where that is."""

_LOCAL = ("secrets.json", "lock", "delivered", "mlflow.json", "mlflow.*.json", ".*")


def is_local(path: Path) -> bool:
    """Of a path in a run's folder. What a callback has logged may have any name."""
    is_users = "artifacts" in path.parts[:-1] or path.parts[0] == CODE
    return not is_users and any(fnmatch(part, one) for part in path.parts for one in _LOCAL)


def pack(name: str, output: str | Path, *, home: str | Path | None = None) -> dict[str, Any]:
    """Write a .zip that `import` opens in another home.

    `source_files` lists the code in it. Data files, the git diff and secrets.json are left out.
    """
    place, output = Home(home), Path(output)
    check_output_path(output, "run", [".zip"])
    run = RunReader.named(place, name)
    _check_for_old_secrets(run)
    with place.hold(name), _scratch_beside(output, run.folder) as scratch:
        draft = scratch / "archive"
        inner = (path.relative_to(run.folder) for path in sorted(run.folder.rglob("*")))
        files = {
            f"{RUN}/{path.as_posix()}": run.folder / path
            for path in inner
            if (run.folder / path).is_file() and not is_local(path) and path != Path(DIFF)
        }
        Labels.read(run.folder).model_copy(update={"agreed": {}}).write(scratch)
        files[f"{RUN}/{LABELS}"] = scratch / LABELS
        if run.file(TRIALS):
            from rltrack.notebook.optuna_studies import export_study

            export_study(run, place, files.setdefault(STUDY, scratch / STUDY))
        with zipfile.ZipFile(
            draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            archive.writestr(HEADER, json.dumps({"format": FORMAT, "name": run.folder.name}))
            for entry, path in files.items():
                archive.write(path, entry)
        draft.replace(output)
    names = (entry.removeprefix(f"{RUN}/") for entry in files)
    code = [one for one in names if one.startswith(f"{CODE}/") and one not in (INDEX, PACKAGES)]
    return {
        "name": run.folder.name,
        "archive": str(output),
        "bytes": output.stat().st_size,
        "source_files": code,
        "not_included": ["data files", "uncommitted diff", "secrets.json"],
    }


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


def _check_for_old_secrets(run: RunReader) -> None:
    """rltrack 0.1.0 left them in the manifest and in checkpoints, which cannot be rewritten."""
    references = References()
    references.conceal(json.loads((run.folder / MANIFEST).read_bytes()), ())
    if secrets := [key for key in references.secrets if "tune.space" not in key]:
        raise InputError(
            f"{run.info.name!r} is from an earlier release, whose files hold the secret "
            f"{secrets[0]}. Hand over its policy with `rltrack export`, or train it again."
        )
