"""Keeping a run's code with it: the user's own files, the git diff and the packages' versions."""

import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rltrack.config.code_secrets import star_code, star_diff
from rltrack.config.python_objects import modules_named
from rltrack.config.schema import RunConfig
from rltrack.config.source_files import OwnFile, own_files
from rltrack.plugin.objects import objects_in
from rltrack.plugin.references import COPIES
from rltrack.store.files import write_atomically, write_json
from rltrack.store.reader import CODE
from rltrack.tracking.provenance import git
from rltrack.tracking.writer import RunWriter

INDEX, PACKAGES, DIFF = (f"{CODE}/{name}" for name in ("index.json", "packages.txt", "git.diff"))

_LARGEST_FILE = 1_000_000
_ALL_FILES = 10_000_000
_NEVER_IN_A_DIFF = ("*.env", "*.env.*", "*.pem", "*.key", "*netrc", "*secret*", "*credential*")
_IMPORT_BY_NAME = re.compile(rb"\b(import_module|__import__)\b")
_PACKAGE_FOLDER = re.compile(r"([^-]+)-([^-]+?)(-py[\d.]+)?\.(dist|egg)-info")


def store_code(folder: Path, *configs: RunConfig, more: Iterable[str] = ()) -> None:
    """Each file goes to `code/N/NAME`, where N numbers the folder that it is imported from.

    `more` are the files and modules that a study names beside its configs.
    """
    originals = {copy: original for original, copy in COPIES.items()}
    roots: dict[str, int] = {}
    files, starred, left_out, room = {}, [], [], _ALL_FILES
    for name, file in _files_of(configs, more).items():
        if (size := file.path.stat().st_size) > min(room, _LARGEST_FILE):
            left_out.append(name)
            continue
        room -= size
        number = roots.setdefault(originals.get(str(file.root), str(file.root)), len(roots))
        files[name] = f"{CODE}/{number}/{file.path.relative_to(file.root).as_posix()}"
        text = file.path.read_bytes().decode(errors="surrogateescape")
        if (kept := star_code(text)) != text:
            starred.append(name)
        _write(folder / files[name], kept)
    if len(diff := _git_diff()) > _LARGEST_FILE:
        left_out.append(DIFF)
    elif diff:
        _write(folder / DIFF, star_diff(diff))
    _write(folder / PACKAGES, _packages())
    index = {"working_folder": str(Path.cwd()), "roots": list(roots), "files": files}
    write_json(folder / INDEX, index | {"starred": starred, "left_out": left_out})


def log_code(writer: RunWriter) -> None:
    """Of a record that has just been created."""
    for path in sorted(writer.folder.glob(f"{CODE}/**/*")):
        if path.is_file():
            writer.artifact(path.relative_to(writer.folder).as_posix())


def _files_of(configs: Sequence[RunConfig], more: Iterable[str]) -> dict[str, OwnFile]:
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


def _write(path: Path, text: str) -> None:
    write_atomically(path, text.encode(errors="surrogateescape"), durable=False)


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
