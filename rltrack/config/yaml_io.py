"""Reading YAML safely, with line numbers, and writing it."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import ReaderError

from rltrack.errors import InputError
from rltrack.redaction import REFERENCE
from rltrack.text import decode

KeyPath: TypeAlias = tuple[str, ...]

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Counted with aliases expanded."""

# While YAML is read, a reference's braces are characters for private use. So it needs no quotes
# inside {...} or [...], where they would end it.
_HIDE_BRACES = str.maketrans("{}", "\U0010fffc\U0010fffd")
_SHOW_BRACES = {hidden: brace for brace, hidden in _HIDE_BRACES.items()}


@dataclass(frozen=True)
class Document:
    data: Any
    lines: dict[KeyPath, int]


def read_yaml(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path} is too large for a config: the limit is 1 MiB.")
    try:
        text = decode(raw)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    return parse_yaml(text.replace("\N{NO-BREAK SPACE}", " "), str(path))


def parse_yaml(text: str, origin: str) -> Document:
    plain = REFERENCE.sub(lambda reference: reference[0].translate(_HIDE_BRACES), text)
    try:
        lines: dict[KeyPath, int] = {}
        # Aliases are shared in the composed tree, so limits are checked before anything grows.
        _note_lines(_yaml().compose(plain), lines, origin)
        data = _yaml().load(plain)
        return Document(data if plain == text else _with_braces(data), lines)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        # The cause would quote the line, which may hold a secret.
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.{hint}") from None
    except ReaderError as error:
        number = plain.count("\n", 0, error.position) + 1
        raise InputError(
            f"{origin}, line {number}: YAML cannot hold the character U+{error.character:04X}. "
            "Remove it, or save the file as UTF-8 if it has another encoding."
        ) from None
    except RecursionError:
        raise InputError(f"{origin} nests deeper than {MAX_DEPTH} levels.") from None
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{origin}: not valid YAML: {error}") from error


def dump_yaml(data: Any) -> str:
    yaml, text = _yaml(), io.StringIO()
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(list, _represent_list)
    yaml.dump(data, text)
    return text.getvalue()


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)


def _with_braces(data: Any) -> Any:
    if isinstance(data, dict):
        return {_with_braces(key): _with_braces(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_with_braces(item) for item in data]
    return data.translate(_SHOW_BRACES) if isinstance(data, str) else data


def _represent_list(representer: Any, items: list[Any]) -> Any:
    on_one_line = not any(isinstance(item, dict) for item in items)
    return representer.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=on_one_line)


def _note_lines(root: Node | None, lines: dict[KeyPath, int], origin: str) -> None:
    pending: list[tuple[KeyPath, Node | None]] = [((), root)]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        path, node = pending.pop()
        if len(path) > MAX_DEPTH:
            raise InputError(f"{origin} nests deeper than {MAX_DEPTH} levels.")
        if isinstance(node, MappingNode):
            for key, value in node.value:
                here, line = (*path, str(key.value)), key.start_mark.line + 1
                if here in lines:
                    raise InputError(
                        f"{origin}, line {line}: {'.'.join(here)} is already set on line "
                        f"{lines[here]}. Keep one of the two."
                    )
                lines[here] = line
                pending.append((here, value))
        elif isinstance(node, SequenceNode):
            pending += [((*path, str(index)), item) for index, item in enumerate(node.value)]
    raise InputError(f"{origin} holds more than {MAX_VALUES} values, counting its aliases.")
