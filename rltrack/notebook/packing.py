"""`pack`: a run, a study or a sweep as one archive, without what belongs to this home."""

import json
import zipfile
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rltrack.config.concealing import References
from rltrack.errors import InputError
from rltrack.media.files import check_output_path, drafting
from rltrack.store.files import FORMAT
from rltrack.store.home import MANIFEST, Home
from rltrack.store.labels import LABELS, Labels
from rltrack.store.reader import TRIALS, RunReader

HEADER, RUN, STUDY = "archive.json", "run", "optuna.db"
"""An archive's entries: what it is, the run's folder, and a study's trials."""

_LOCAL = ("secrets.json", "lock", "delivered", "mlflow.json", "mlflow.*.json", ".*")


def is_local(path: Path) -> bool:
    """Of a path in a run's folder. What a callback has logged may have any name."""
    is_users = "artifacts" in path.parts[:-1] or path.parts[0] == "code"
    return not is_users and any(fnmatch(part, one) for part in path.parts for one in _LOCAL)


def pack(name: str, output: str | Path, *, home: str | Path | None = None) -> dict[str, Any]:
    """Write a .zip that `import` opens in another home. It holds no secrets."""
    place, output = Home(home), Path(output)
    check_output_path(output, "run", [".zip"])
    run = RunReader.named(place, name)
    _check_for_old_secrets(run)
    with place.hold(name), drafting(output) as draft, TemporaryDirectory() as scratch:
        inner = (path.relative_to(run.folder) for path in sorted(run.folder.rglob("*")))
        files = {
            f"{RUN}/{path.as_posix()}": run.folder / path
            for path in inner
            if (run.folder / path).is_file() and not is_local(path)
        }
        Labels.read(run.folder).model_copy(update={"agreed": {}}).write(Path(scratch))
        files[f"{RUN}/{LABELS}"] = Path(scratch, LABELS)
        if run.file(TRIALS):
            from rltrack.notebook.optuna_studies import export_study

            export_study(run, place, files.setdefault(STUDY, Path(scratch, STUDY)))
        with zipfile.ZipFile(
            draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            archive.writestr(HEADER, json.dumps({"format": FORMAT, "name": run.folder.name}))
            for entry, path in files.items():
                archive.write(path, entry)
    return {"name": run.folder.name, "archive": str(output), "bytes": output.stat().st_size}


def _check_for_old_secrets(run: RunReader) -> None:
    """rltrack 0.1.0 left them in the manifest and in checkpoints, which cannot be rewritten."""
    references = References()
    references.conceal(json.loads((run.folder / MANIFEST).read_bytes()), ())
    if secrets := [key for key in references.secrets if "tune.space" not in key]:
        raise InputError(
            f"{run.info.name!r} is from an earlier release, whose files hold the secret "
            f"{secrets[0]}. Hand over its policy with `rltrack export`, or train it again."
        )
