import inspect
import json
from typing import Any, Literal, get_args, get_origin

import click

from rltrack.cli.command import Command, Output
from rltrack.errors import InputError, suggest


@click.group()
def plugins() -> None:
    """See the installed agents, buffers, noise and loggers."""


@plugins.command("list", cls=Command)
def list_plugins() -> Output:
    """List every component, and the package that it comes from."""
    from rltrack.cli.tables import table
    from rltrack.plugin.registry import KINDS, registry

    entries = sorted(registry().entries, key=lambda entry: (KINDS.index(entry.kind), entry.name))
    keys = ("kind", "name", "package", "version")
    rows = [[getattr(entry, key) for key in keys] for entry in entries]
    failures = registry().failures
    data = {"plugins": [dict(zip(keys, row, strict=True)) for row in rows], "failures": failures}
    warnings = [f"The plugin {name} failed to load: {why}" for name, why in failures.items()]
    return Output(data, [table(keys, rows), *warnings], ["rltrack plugins show dqn"])


@plugins.command(cls=Command)
@click.argument("name")
def show(name: str) -> Output:
    """Show a component's options, search ranges and presets."""
    from rltrack.cli.tables import table
    from rltrack.config.presets import all_presets

    kind, component = _find(name)
    about = (inspect.getdoc(component) or "").partition("\n\n")[0]
    options = describe_options(component.Config)
    presets: list[dict[str, Any]] = [
        {"envs": preset.envs, "measured": preset.measured}
        for preset in all_presets()
        if kind == "agent" and name.lower() in preset.agents
    ]
    rows = [
        [one["name"], _text(one["default"]), one["search"] or "", one["help"]] for one in options
    ]
    lines: list[Any] = [f"{name} ({kind}): {about}", ""]
    lines += [
        table(["option", "default", "search range", "meaning"], rows) if rows else "No options."
    ]
    for is_measured, heading in ((True, "Presets"), (False, "Presets that were never measured")):
        if envs := [
            env for one in presets if one["measured"] == is_measured for env in one["envs"]
        ]:
            lines += ["", f"{heading}: {', '.join(envs)}"]
    data = {"name": name, "kind": kind, "about": about, "options": options, "presets": presets}
    usage = f"{name} ENV" if kind == "agent" else f"AGENT ENV --{kind} {name}"
    return Output(data, lines, [f"rltrack train {usage}"])


def describe_options(config: Any) -> list[dict[str, Any]]:
    def explain(field: Any) -> str:
        words = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        choices = f" ({', '.join(map(str, words))})" if words else ""
        return f"{field.description or ''}{choices}"

    ranges = config.search_ranges()
    return [
        {
            "name": name,
            "default": None
            if field.is_required()
            else field.get_default(call_default_factory=True),
            "search": ranges.get(name),
            "help": explain(field),
        }
        for name, field in config.model_fields.items()
    ]


def _find(name: str) -> tuple[str, Any]:
    from rltrack.plugin.references import is_reference, load_reference
    from rltrack.plugin.registry import KINDS, base_class, load_component, registry

    if is_reference(name):
        target = load_reference(name)
        kinds = [k for k in KINDS if isinstance(target, type) and issubclass(target, base_class(k))]
    else:
        kinds = [entry.kind for entry in registry().entries if entry.name == name.lower()]
    if not kinds:
        hint = suggest(name, (entry.name for entry in registry().entries))
        raise InputError(f"There is no component {name!r}. {hint}")
    return kinds[0], load_component(kinds[0], name)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
