"""How a run came about: its source files, git state, packages and machine."""

import getpass
import hashlib
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from rltrack.config.command import Config
from rltrack.config.python_objects import modules_named
from rltrack.config.source_files import OwnFile, own_files
from rltrack.core.objects import objects_in
from rltrack.core.references import COPIES
from rltrack.core.registry import registry
from rltrack.core.tags import Tag
from rltrack.integrations.mlflow.reserved_tags import GIT_COMMIT, SOURCE_NAME, USER
from rltrack.redaction import redact_arguments, star_known
from rltrack.storage.files import read_json, write_atomically, write_json
from rltrack.storage.record import CODE
from rltrack.tracking.writer import RunWriter

_LIBRARIES = ("rltrack", "torch", "gymnasium", "numpy", "mlflow", "optuna")
INDEX, PACKAGES, DIFF = (f"{CODE}/{name}" for name in ("index.json", "packages.txt", "git.diff"))
IS_LOGGED = "is_logged"
"""In the index: that the user has asked for the source files and the diff to be logged."""

_LARGEST_DIFF = 10_000_000
_NEVER_IN_A_DIFF = ("*.env", "*.env.*", "*.pem", "*.key", "*netrc", "*secret*", "*credential*")
_IMPORT_BY_NAME = re.compile(rb"\b(import_module|__import__)\b")
_PACKAGE_FOLDER = re.compile(r"([^-]+)-([^-]+?)(-py[\d.]+)?\.(dist|egg)-info")


def versions() -> dict[str, str]:
    """Of Python, the libraries and the plugins."""
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"python": platform.python_version()} | libraries | registry().versions


def provenance() -> dict[str, str]:
    script = Path(sys.argv[0])
    program = script.parent.name if script.name == "__main__.py" else script.name
    tags = {Tag.VERSION_PREFIX + name: number for name, number in versions().items()}
    command = shlex.join([program, *redact_arguments(sys.argv[1:])])
    tags |= {Tag.COMMAND: command, SOURCE_NAME: program}
    with suppress(OSError, KeyError):
        tags[USER] = getpass.getuser()
    with suppress(OSError, subprocess.SubprocessError):
        tags[GIT_COMMIT] = git("rev-parse", "HEAD").strip()
        tags[Tag.GIT_DIRTY] = str(bool(git("status", "--porcelain", "-uno"))).lower()
    return tags


def git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=5)
    return output.decode(errors="surrogateescape")


def store_code(
    folder: Path, *configs: Config, more: Iterable[str] = (), is_logged: bool = False
) -> None:
    """Each file goes to `code/N/NAME`, where N numbers the folder that it is imported from.

    `more` are the files and modules that a study names beside its configs. `is_logged` is for a
    run that has no config to say so.
    """
    originals = {copy: original for original, copy in COPIES.items()}
    roots: dict[str, int] = {}
    files, hashes, starred, left_out = {}, {}, [], []
    for name, file in _files_of(configs, more).items():
        number = roots.setdefault(originals.get(str(file.root), str(file.root)), len(roots))
        files[name] = f"{CODE}/{number}/{file.path.relative_to(file.root).as_posix()}"
        text = file.path.read_bytes().decode(errors="surrogateescape")
        if (kept := star_known(text)) != text:  # the config's secrets lie in secrets.json alone
            starred.append(name)
        hashes[files[name]] = _write(folder / files[name], kept)
    if len(diff := _git_diff()) > _LARGEST_DIFF:
        left_out.append(DIFF)
    elif diff:
        hashes[DIFF] = _write(folder / DIFF, star_known(diff))
    _write(folder / PACKAGES, _packages())
    index = {
        "working_folder": str(Path.cwd()),
        "roots": list(roots),
        "files": files,
        "sha256": hashes,
        "starred": starred,
        "left_out": left_out,
        IS_LOGGED: all(config.log_code for config in configs) if configs else is_logged,
    }
    write_json(folder / INDEX, index)


def log_code(writer: RunWriter) -> None:
    """Of a record that has just been created. Loggers get only what is not `is_private`."""
    for path in sorted(writer.folder.glob(f"{CODE}/**/*")):
        if path.is_file():
            writer.artifact(path.relative_to(writer.folder).as_posix())


def is_private(folder: Path, artifact: str) -> bool:
    """Source and diff may hold secrets that no pattern finds, so they are sent only on request."""
    if not artifact.startswith(f"{CODE}/") or artifact in (INDEX, PACKAGES):
        return False
    return not ((folder / INDEX).exists() and read_json(folder / INDEX).get(IS_LOGGED))


def _files_of(configs: Sequence[Config], more: Iterable[str]) -> dict[str, OwnFile]:
    data = [config.model_dump() for config in configs]
    named = [*more, *(module for one in data for module in modules_named(one))]
    script = Path(getattr(sys.modules["__main__"], "__file__", None) or "").absolute()
    is_installed = any(part.endswith("-packages") for part in script.parts)
    if ("__main__" in named or objects_in(data)) and script.suffix == ".py" and not is_installed:
        named.append(str(script))
    files = own_files(*configs, more=named)
    # The source does not say what such a file imports, but making the env has shown it.
    roots = {one.root for one in files.values() if _IMPORT_BY_NAME.search(one.path.read_bytes())}
    loaded = [name for root in roots for name in _loaded_from(root)]
    return own_files(*configs, more=[*named, *sorted(loaded)]) if loaded else files


def _loaded_from(root: Path) -> list[str]:
    return [
        name
        for name, module in list(sys.modules.items())
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(
            str(root.joinpath(*name.split(".")))
        )
    ]


def _write(path: Path, text: str) -> str:
    """Returns its SHA-256."""
    write_atomically(path, content := text.encode(errors="surrogateescape"), durable=False)
    return hashlib.sha256(content).hexdigest()


def _git_diff() -> str:
    excluded = [f":(top,exclude,icase){pattern}" for pattern in _NEVER_IN_A_DIFF]
    plain = ("--no-ext-diff", "--no-textconv", "--no-color")
    with suppress(OSError, subprocess.SubprocessError):  # there is no git, or no commit
        return git("diff", *plain, "HEAD", "--", ":/", *excluded)
    return ""


def _packages() -> str:
    """By the names of their folders: reading each one's metadata would delay every start."""
    versions: dict[str, str] = {}
    for folder in (one for place in sys.path for one in Path(place).glob("*-info")):
        if match := _PACKAGE_FOLDER.fullmatch(folder.name):
            versions.setdefault(match[1].lower().replace("_", "-"), match[2])
    return "".join(f"{name}=={versions[name]}\n" for name in sorted(versions))
