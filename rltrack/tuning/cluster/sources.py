"""The user's own Python files, sent along with a job."""

import hashlib
import sys
from pathlib import Path

from rltrack.config.schema import RunConfig
from rltrack.plugin.references import load_module
from rltrack.store.files import write_atomically


def gather(config: RunConfig) -> dict[str, dict[str, bytes]]:
    """For each file that the config names: it, and the imported modules that lie beside it."""
    parts = [config.agent, config.buffer, config.noise, config.agent.chosen_encoder()]
    names = [
        config.env.id,
        *(one.name for one in parts if one),
        *(one.name for one in config.env.wrappers),
    ]
    files = {source for name in names if (source := name.rpartition(":")[0]).endswith(".py")}
    return {file: _with_neighbours(Path(file)) for file in files}


def unpack(sources: dict[str, dict[str, bytes]], folder: Path) -> dict[str, str]:
    """Write the files under `folder`, and say where each named one now is."""
    copies = {}
    for original, files in sources.items():
        own = folder / hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]
        for name, content in files.items():
            write_atomically(own / name, content, durable=False)
        copies[original] = str(own / Path(original).name)
    return copies


def _with_neighbours(file: Path) -> dict[str, bytes]:
    load_module(str(file))
    files = {file.name: file.read_bytes()}
    for name, module in list(sys.modules.items()):
        stem = name.replace(".", "/")
        for relative in (f"{stem}.py", f"{stem}/__init__.py"):
            is_beside = getattr(module, "__dict__", {}).get("__file__") == str(
                file.parent / relative
            )
            if is_beside and name.partition(".")[0] != "rltrack":
                files[relative] = (file.parent / relative).read_bytes()
    return files
