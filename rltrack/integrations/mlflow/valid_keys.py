"""Turning the names of metrics, params, tags and images into keys that MLflow accepts."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from rltrack.system.windows import once_closed

_LONGEST = 250


class ValidKeys:
    """Gives each key a name that MLflow accepts. If that is taken, a checksum is added to it."""

    def __init__(self, file: Path | None = None) -> None:
        """`file` keeps the names for the run's next logger."""
        self._file = file
        self._names = _read(file) if file else {}

    def of(self, keys: Iterable[str]) -> dict[str, str]:
        """Each key's name."""
        if new := [key for key in dict.fromkeys(keys) if key not in self._names]:
            taken = set(self._names.values())
            for key in sorted(new, key=lambda key: _clean(key) != key):  # valid ones first
                name = _clean(key)
                if name in taken:
                    checksum = hashlib.sha256(ascii(key).encode()).hexdigest()[:8]
                    name = f"{name[: _LONGEST - 9]}_{checksum}"
                self._names[key] = name
                taken.add(name)
            if self._file:
                draft = self._file.with_suffix(".draft")
                draft.write_text(json.dumps(self._names))
                once_closed(draft.replace, self._file)
        return self._names


def _clean(key: str) -> str:
    """One key that MLflow refuses would cost its whole batch."""
    parts = re.sub(r"[^\w\-. /]", "_", key)[:_LONGEST].split("/")
    name = "/".join(
        part if part.strip(".") and not part.startswith("..") else "_" for part in parts
    )
    return name if len(name) <= _LONGEST else _clean(name[: _LONGEST - 1])


def _read(file: Path) -> dict[str, str]:
    try:
        return {key: _clean(name) for key, name in json.loads(file.read_bytes()).items()}
    except (OSError, ValueError, AttributeError, TypeError):  # new, or damaged
        return {}
