"""The user's own Python files, sent along with a job."""

import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path

from rltrack.config.python_objects import modules_named
from rltrack.config.schema import RunConfig
from rltrack.plugin.references import COPIES, load_module
from rltrack.store.files import write_atomically


def gather(config: RunConfig, folders: Iterable[str]) -> dict[str, dict[str, bytes]]:
    """The imported modules of each folder, and of the folder of each file that the config names."""
    sources = {folder: _imported_from(Path(COPIES.get(folder, folder))) for folder in folders}
    for name in modules_named(config.model_dump(exclude={"loggers"})):
        if (file := Path(COPIES.get(name, name))).suffix == ".py":
            load_module(name)
            sources[name] = {file.name: file.read_bytes()} | _imported_from(file.parent)
    return sources


def unpack(sources: dict[str, dict[str, bytes]], folder: Path) -> dict[str, str]:
    """Write the files under `folder`, and say where each named one now is."""
    copies = {}
    for original, files in sources.items():
        own = folder / hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
        for name, content in files.items():
            write_atomically(own / name, content, durable=False)
        copies[original] = str(own / Path(original).name if original.endswith(".py") else own)
    return copies


def _imported_from(folder: Path) -> dict[str, bytes]:
    files = {}
    for name, module in list(sys.modules.items()):
        stem = name.replace(".", "/")
        for relative in (f"{stem}.py", f"{stem}/__init__.py"):
            is_there = getattr(module, "__dict__", {}).get("__file__") == str(folder / relative)
            if is_there and name.partition(".")[0] not in ("rltrack", "__main__"):
                files[relative] = (folder / relative).read_bytes()
    return files
