"""The one file in which a run or a study keeps its literal secrets, for its owner alone."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrack.config.variables import Secrets, leaves
from rltrack.plugin.quarantine import is_quarantined
from rltrack.redaction import secrets_in_urls

SECRETS = "secrets.json"
_MANIFEST = "manifest.json"
_UNREADABLE = (OSError, ValueError, LookupError, TypeError)


def write_secrets(folder: Path, secrets: Secrets) -> None:
    if not secrets:
        return
    # mkstemp's file is its owner's alone from the first byte.
    descriptor, draft = tempfile.mkstemp(".draft", ".", folder)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            json.dump({"format": 1, "secrets": dict(secrets)}, file, indent=1)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(folder / SECRETS)
    finally:
        Path(draft).unlink(missing_ok=True)


def read_secrets(path: Path) -> Secrets:
    """Of the run that `path` lies in. One that cannot be read is missed only where it is needed."""
    # A link may lead into a run, or from a home to a larger disk.
    places = (path.resolve(), Path(os.path.normpath(path.absolute())))
    for folder in (one for place in places for one in (place, *place.parents)):
        is_run = folder.parent.name in ("runs", "trash") and (folder / _MANIFEST).exists()
        if is_run and not is_quarantined(folder.parent):
            found: dict[str, Any] = {}
            with suppress(*_UNREADABLE):
                if not is_quarantined(folder):  # an archive could hide a function's name there
                    found |= _in_manifest(json.loads((folder / _MANIFEST).read_bytes()))
            with suppress(*_UNREADABLE):
                found |= json.loads((folder / SECRETS).read_bytes())["secrets"]
            return found
    return {}


def _in_manifest(manifest: dict[str, Any]) -> Secrets:
    """rltrack 0.1.0 left them in the config. Of a searched key, that has only the untuned value."""
    study = manifest.get("definition")
    config, searched = (
        (study["base"], study["tune"]["space"]) if study else (manifest["config"], {})
    )
    found = {}
    for path, value in leaves(config):
        if (key := ".".join(path)) not in searched and "${" not in str(value):
            found[key] = value
            found |= {f"{key}.{name}": value[part] for name, part in secrets_in_urls(str(value))}
    return found
