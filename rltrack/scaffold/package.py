"""Writing the package of a new plugin."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from rltrack import __version__
from rltrack.core.registry import ComponentKind, registry
from rltrack.errors import InputError

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
_LONGEST_NAME = 40
_YAML_WORDS = ("null", "true", "false")


def write_package(kind: ComponentKind, name: str, parent: Path) -> list[Path]:
    """Write the folder `name` under `parent`, whole or not at all. Returns its files."""
    folder = parent / name
    _check_name(name)
    contents = {folder / path: text for path, text in _render(kind, name).items()}
    try:
        folder.mkdir()
    except FileExistsError:
        raise InputError(f"./{name} already exists. Choose another name, or move it.") from None
    except OSError as error:
        raise InputError(f"./{name} cannot be made: {error.strerror}.") from error
    try:
        for path, text in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return list(contents)


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise InputError(
            f"{name!r} cannot name a plugin. Use up to {_LONGEST_NAME} ASCII letters and digits, "
            "a letter first, with - or _ between words: my-agent."
        )
    if name.lower() in _YAML_WORDS:
        raise InputError(f"A config would not read {name!r} as a name. Choose another.")
    for entry in registry().entries:
        if entry.name == name.lower():
            raise InputError(
                f"{entry.package} already has the {entry.kind} {entry.name!r}. Choose another name."
            )
    if find_spec(_module_of(name)):
        raise InputError(
            f"The module {_module_of(name)} is already installed. Choose another name."
        )


def _module_of(name: str) -> str:
    # With the prefix, no name can be a keyword or hide another library.
    return f"rltrack_{name.lower().replace('-', '_')}"


def _render(kind: ComponentKind, name: str) -> dict[str, str]:
    module = _module_of(name)
    title = "".join(word[0].upper() + word[1:] for word in re.split("[-_]", name))
    templates = Environment(
        loader=PackageLoader("rltrack.scaffold"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    facts = {
        "kind": kind,
        "name": name.lower(),
        "module": module,
        "class_name": title.removesuffix(kind.title()) + kind.title(),
        "version": __version__,
    }
    sources = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"src/{module}/__init__.py": "hooks.py",
        f"src/{module}/{kind}.py": f"{kind}.py",
        f"tests/test_{kind}.py": "test.py",
    }
    return {
        path: templates.get_template(f"{source}.jinja").render(facts)
        for path, source in sources.items()
    }
