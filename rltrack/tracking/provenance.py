"""Tags that say how a run came about."""

import getpass
import platform
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from rltrack.plugin.registry import registry
from rltrack.redaction import redact_arguments

_LIBRARIES = ("rltrack", "torch", "gymnasium", "numpy", "mlflow", "optuna")


def versions() -> dict[str, str]:
    """Of Python, the libraries and the plugins."""
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"python": platform.python_version()} | libraries | registry().versions


def provenance() -> dict[str, str]:
    script = Path(sys.argv[0])
    program = script.parent.name if script.name == "__main__.py" else script.name
    tags = {f"rltrack.version.{name}": number for name, number in versions().items()}
    command = shlex.join([program, *redact_arguments(sys.argv[1:])])
    tags |= {"rltrack.command": command, "mlflow.source.name": program}
    with suppress(OSError, KeyError):
        tags["mlflow.user"] = getpass.getuser()
    with suppress(OSError, subprocess.SubprocessError):
        tags["mlflow.source.git.commit"] = git("rev-parse", "HEAD").strip()
        tags["rltrack.git.dirty"] = str(bool(git("status", "--porcelain", "-uno"))).lower()
    return tags


def git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=5)
    return output.decode(errors="surrogateescape")
