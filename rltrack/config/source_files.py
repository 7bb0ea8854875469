"""The user's own Python files behind a config, and whether they have changed.

Imports are read from the source, not from `sys.modules`, so that every process finds the same
files, those imported inside a function included. Installed packages are left out.
"""

import ast
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from rltrack.config import env_names
from rltrack.config.command import CommandConfig, Config
from rltrack.config.command_words import module_place
from rltrack.config.env_names import extend_import_path
from rltrack.config.python_objects import modules_named
from rltrack.config.secrets import variable_checksum
from rltrack.config.variables import has_reference
from rltrack.core.objects import KNOWN_OBJECTS, KnownObject, objects_in
from rltrack.core.references import COPIES, UNITY, is_reference
from rltrack.core.registry import ComponentKind, registry
from rltrack.errors import InputError
from rltrack.storage.migrations import migrate_checksum

_COMPONENTS: tuple[ComponentKind, ...] = ("noise", "buffer", "agent")
_NOT_THE_USERS = {"rltrack", "__main__", *sys.stdlib_module_names}


class OwnFile(NamedTuple):
    path: Path
    root: Path
    """The folder that it is imported from."""


def own_files(*configs: Config, more: Iterable[str] = ()) -> dict[str, OwnFile]:
    """Return the files by names such as `maze/walls.py`, which are the same on any machine.

    `more` are other files and modules to start from.
    """
    sources = [*(source for config in configs for source in _sources(config)), *more]
    files = [file for source in sources for file in _named(source)]
    files += [file for config in configs for file in _run_as_module(config)]
    found: dict[str, OwnFile] = {}
    seen = set()
    for file in files:  # which grows
        if file.path in seen:
            continue
        seen.add(file.path)
        name = file.path.relative_to(file.root).as_posix()
        while name in found:  # namesakes in different folders
            name += "'"
        found[name] = file
        files += _imported(file, file.path.read_bytes())
    return found


def checksums(*configs: Config, more: Iterable[str] = ()) -> dict[str, str]:
    found = {
        name: hashlib.sha256(file.path.read_bytes()).hexdigest()[:8]
        for name, file in own_files(*configs, more=more).items()
    }
    for config in configs:  # a variable changes what the code does, just as an edit would
        marks = config.references.fingerprints()
        found |= {f"${{env:{name}}}": mark for name, mark in marks.items()}
        found |= {name: held.fingerprint for name, held in _passed(config).items()}
    return found


def changed_files(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Compare the files in both. One is only added or removed through a change to another."""
    then = {
        name: migrate_checksum(one, variable_checksum) if has_reference(name) else one
        for name, one in then.items()
    }
    return [name for name, checksum in now.items() if then.get(name, checksum) != checksum]


def _sources(config: Config) -> list[str]:
    """The files and modules that the config names, or that its registered names stand for."""
    if isinstance(config, CommandConfig):
        return config.scripts()
    extend_import_path(config.env.import_paths)
    references = [config.env.id.removeprefix(UNITY)]
    named = [(kind, getattr(config, kind).name) for kind in _COMPONENTS]
    named += [("callback", callback.name) for callback in config.callbacks]
    if encoder := config.agent.chosen_encoder():
        named.append(("encoder", encoder.name))
    for kind, name in named:
        with suppress(InputError):  # a policy is scored without the plugins that only trained it
            if is_reference(name):
                references.append(name)
            elif (entry := registry().find(kind, name)).package != "rltrack":
                references.append(entry.reference)
    references += [wrapper.name for wrapper in config.env.wrappers]
    if spec := env_names.find_spec(config.env.id):
        maker = spec.entry_point
        references.append(maker if isinstance(maker, str) else f"{maker.__module__}:")
    arguments = config.env.model_dump(include={"kwargs", "wrappers"})
    return [
        *(reference.rpartition(":")[0] for reference in references),
        *modules_named(arguments, ("env",)),
        *modules_named(config.eval.env_kwargs, ("eval", "env_kwargs")),
        *modules_named(config.eval.test_env_kwargs, ("eval", "test_env_kwargs")),
        *(module for held in _passed(config).values() for module in held.modules),
    ]


@cache
def is_installed(file: str) -> bool:
    """Whether it is Python's or a library's: in this venv, the system's or the user's packages."""
    in_packages = any(part.endswith("-packages") for part in Path(file).parts)
    return in_packages or Path(file).is_relative_to(sysconfig.get_path("stdlib"))


def _passed(config: Config) -> dict[str, KnownObject]:
    """The objects from Python that shape its results."""
    references = objects_in(config.model_dump(exclude={"loggers", "demos"}))
    return {one: KNOWN_OBJECTS[one] for one in references if one in KNOWN_OBJECTS}


def _named(source: str) -> list[OwnFile]:
    if not source.endswith(".py"):
        return _module(source.split("."))
    path = Path(COPIES.get(source, source))
    return [OwnFile(path, path.parent)] if path.is_file() else []


def _run_as_module(config: Config) -> list[OwnFile]:
    """`python -m` looks in the working folder first, which this process does not."""
    words = config.arguments(0, Path()) if isinstance(config, CommandConfig) else []
    if not (place := module_place(words)):
        return []
    parts, here = [*words[place].split("."), "__main__"], str(Path.cwd())
    if not all(re.fullmatch(r"[\w-]+", part) for part in parts):  # Python will say what is wrong
        return []
    return _files_in(Path(COPIES.get(here, here)), parts) or _module(parts)


def _imported(file: OwnFile, content: bytes) -> Iterator[OwnFile]:
    try:
        tree = ast.parse(content)
    except SyntaxError:  # in a file that may never be imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module(alias.name.split("."), file.root)
        elif isinstance(node, ast.ImportFrom):
            package = file.path.relative_to(file.root).parts[: -node.level] if node.level else ()
            module = node.module.split(".") if node.module else []
            for alias in node.names:
                yield from _module([*package, *module, alias.name], file.root)


def _module(parts: Sequence[str], *beside: Path) -> list[OwnFile]:
    """The files that importing these parts of a dotted name runs."""
    if not parts[0].isidentifier() or parts[0] in _NOT_THE_USERS:
        return []
    roots = [root for root in _roots(parts[0]) or beside if not root.name.endswith("-packages")]
    return [file for root in roots for file in _files_in(root, parts)]


def _files_in(root: Path, parts: Sequence[str]) -> list[OwnFile]:
    return [
        OwnFile(path, root)
        for stem in (root.joinpath(*parts[: depth + 1]) for depth in range(len(parts)))
        for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py"))
        if path.is_file()
    ]


def _roots(package: str) -> list[Path]:
    with suppress(ValueError):  # a module that was made in memory
        if spec := find_spec(package):
            places = spec.submodule_search_locations or filter(None, [spec.origin])
            return [Path(place).absolute().parent for place in places]
    return []
