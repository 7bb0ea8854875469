"""Writes docs/reference/options.md from the options that the code declares."""

import inspect
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from rltrack import Options
from rltrack.config.command import CommandConfig
from rltrack.config.schema import DemosConfig, RunConfig
from rltrack.config.slurm_schema import SlurmConfig
from rltrack.config.tune_schema import TuneConfig
from rltrack.core.registry import KINDS, load_component, registry

PAGE = Path(__file__).parents[1] / "docs/reference/options.md"

INTRODUCTION = """\
# Options

<!-- Written by scripts/options_page.py. Change the code, then run that. -->

Every key of a [config](configuration.md), and every option of the built-in
[components](components.md). A preset may replace these defaults: `--dry-run` prints what a run
will use. A [study](../how-to/tuning.md) that is given no space searches the ranges shown here.
"""
# Keys that are not declared as options.
_NAME = ["`name`", "made up", "Up to 60 letters, digits, spaces and `_ - . , + = @ ( )`", ""]
_COMPONENTS = {
    "agent": ["required", "An [agent](#agents), with its options", ""],
    "buffer": ["the agent's", "A [buffer](#buffers), with its options", ""],
    "noise": ["the agent's", "A [noise](#noise), with its options", ""],
}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def render() -> str:
    parts = [INTRODUCTION]
    parts += ["## A run\n", _table("Key", [_NAME, *_rows(RunConfig)])]
    parts += ["## A script\n", _table("Key", _rows(CommandConfig))]
    parts += ["## A study\n", _table("Key", _rows(TuneConfig, "tune."))]
    parts += ["## Slurm\n", _table("Key", _rows(SlurmConfig, "slurm."))]
    for kind in KINDS:
        own = [one for one in registry().entries if (one.kind, one.package) == (kind, "rltrack")]
        if own:
            parts.append("## Noise\n" if kind == "noise" else f"## {kind.title()}s\n")
        for entry in own:
            component = load_component(kind, entry.name)
            about = " ".join((inspect.getdoc(component) or "").partition("\n\n")[0].split())
            parts += [f"### {entry.name}\n", f"{about}\n"]
            if rows := list(_rows(component.Config)):
                parts.append(_table("Option", rows))
    return "\n".join(parts)


def _rows(options: type[Options], prefix: str = "") -> Iterator[list[str]]:
    ranges = options.search_ranges()
    for name, field in options.model_fields.items():
        key = f"`{prefix}{name}`"
        kind = DemosConfig if name == "demos" else field.annotation  # which may be null
        if inspect.isclass(kind) and issubclass(kind, Options):
            yield from _rows(kind, f"{prefix}{name}.")
        elif options is RunConfig and name in _COMPONENTS:
            yield [key, *_COMPONENTS[name]]
        else:
            default = "required" if field.is_required() else _code(field.default)
            yield [key, default, _meaning(field), _code(ranges[name]) if name in ranges else ""]


def _meaning(field: FieldInfo) -> str:
    bounds = [
        f"{sign} {getattr(constraint, name):,}"
        for constraint in field.metadata
        for name, sign in _BOUNDS.items()
        if hasattr(constraint, name)
    ]
    allowed = ", ".join([*map(_code, choices(field.annotation)), *bounds])
    return f"{field.description} ({allowed})" if allowed else str(field.description)


def choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices(inner)]


def _code(value: Any) -> str:
    """As it is written in YAML."""
    return "`" + json.dumps(value).replace('"', "") + "`"


def _table(first_heading: str, rows: Iterable[list[str]]) -> str:
    rows = list(rows)
    width = 4 if any(row[3] for row in rows) else 3
    lines = [[first_heading, "Default", "Meaning", "Search range"], ["---"] * 4, *rows]
    return "".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line[:width]) + " |\n"
        for line in lines
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
