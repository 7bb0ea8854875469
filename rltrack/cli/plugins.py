"""`plugins list`, `show`, `new` and `check`."""

import inspect
import json
import traceback
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import COMPONENT
from rltrack.core.references import is_reference
from rltrack.core.registry import EXTENSION_KINDS, KINDS, ComponentKind, find_component, registry
from rltrack.escapes import printable
from rltrack.redaction import redact


@click.group()
def plugins() -> None:
    """See, start and check agents, buffers, noise, loggers, callbacks and encoders."""


@plugins.command("list", cls=Command)
def list_plugins() -> Output:
    """List all that has a name, and the package that it comes from."""
    from rltrack.cli.tables import table
    from rltrack.config.presets import all_presets

    all_presets()  # to find the files that are broken
    found, kinds = registry(), [*KINDS, *EXTENSION_KINDS]
    entries = sorted(found.everything, key=lambda entry: (kinds.index(entry.kind), entry.name))
    keys = ("kind", "name", "package", "version")
    rows = [[one.kind, found.usable_name(one), one.package, one.version] for one in entries]
    data = {
        "plugins": [dict(zip(keys, row, strict=True)) for row in rows],
        "failures": found.failures,
        "clashes": found.clashes(),
        "unknown_hooks": [
            {"package": package, "hook": hook}
            for package, hooks in found.unknown_hooks.items()
            for hook in hooks
        ],
    }
    warnings = [f"The plugin {name} failed to load: {why}" for name, why in found.failures.items()]
    warnings += [
        f"The plugin {package} has hooks that this version of rltrack does not know, and so "
        f"ignores: {', '.join(hooks)}."
        for package, hooks in found.unknown_hooks.items()
    ]
    lines = [table(keys, rows), *warnings, *found.clashes()]
    return Output(data, lines, ["rltrack plugins show dqn"])


@plugins.command(cls=Command)
@click.argument("name", type=COMPONENT)
def show(name: str) -> Output:
    """Show a component's options, search ranges and presets."""
    from rltrack.cli.tables import table
    from rltrack.config.presets import presets_of

    if extension := _show_extension(name):
        return extension
    kind, component = find_component(name)
    about = (inspect.getdoc(component) or "").partition("\n\n")[0]
    options = _describe_options(component.Config)
    presets: list[dict[str, Any]] = [
        {"envs": preset.envs, "measured": preset.measured, "fallback": preset.fallback}
        for preset in (
            presets_of(name if is_reference(name) else name.lower()) if kind == "agent" else ()
        )
    ]
    rows = [
        [one["name"], _text(one["default"]), one["search"] or "", one["help"]] for one in options
    ]
    lines: list[Any] = [f"{name} ({kind}): {about}", ""]
    lines += [
        table(["option", "default", "search range", "meaning"], rows) if rows else "No options."
    ]
    for is_measured, heading in ((True, "Presets"), (False, "Presets that were never measured")):
        alike = [one for one in presets if one["measured"] == is_measured and not one["fallback"]]
        if envs := [env for one in alike for env in one["envs"]]:
            lines += ["", f"{heading}: {', '.join(envs)}"]
    if any(one["fallback"] for one in presets):
        lines += ["", "Other envs get a fallback preset, which --dry-run shows."]
    data = {"name": name, "kind": kind, "about": about, "options": options, "presets": presets}
    flag = "--set agent.encoder=" if kind == "encoder" else f"--{kind} "
    usage = f"{name} ENV" if kind == "agent" else f"AGENT ENV {flag}{name}"
    return Output(data, lines, [f"rltrack train {usage}"])


@plugins.command(cls=Command)
@click.argument("kind", type=click.Choice(KINDS, case_sensitive=False))
@click.argument("name")
def new(kind: ComponentKind, name: str) -> Output:
    """Write a package in ./NAME, with a working component of that name and a test."""
    from rltrack.scaffold.package import write_package

    files = [str(path) for path in write_package(kind, name, Path())]
    component = name.lower()
    data = {"name": component, "kind": kind, "folder": str(Path(name).resolve()), "files": files}
    next_commands = [f"pip install --editable ./{name}", f"rltrack plugins check {component}"]
    return Output(data, ["Wrote:", *(f"  {file}" for file in files)], next_commands)


@plugins.command(cls=Command)
@click.argument("name", type=COMPONENT)
@click.option("--only", metavar="CHECK", multiple=True, help="Run this check, such as shapes.")
@click.option("--steps", metavar="N", help="The most that learning may take; 20k by default.")
@click.option("--set", "options", metavar="KEY=VALUE", multiple=True, help="Such as agent.lr=0.01.")
def check(name: str, only: tuple[str, ...], steps: str | None, options: tuple[str, ...]) -> Output:
    """Check that a component keeps its promises. Exits with 1 if it does not."""
    from rltrack.config.settings import from_assignment, from_values
    from rltrack.testing.suite import run_checks

    settings = from_values({} if steps is None else {"steps": steps}, "--steps")
    settings += [setting for text in options for setting in from_assignment(text, "--set")]
    outcomes = run_checks(name, only, settings)
    errors = [outcome.error for outcome in outcomes if outcome.error]
    if click.get_current_context().meta["debug"]:
        for error in errors:
            click.echo(printable(redact("".join(traceback.format_exception(error)))), err=True)
    checks = [
        {"name": one.check, "status": one.status, "message": redact(one.message)}
        for one in outcomes
    ]
    data = {"name": name, "kind": find_component(name)[0], "passed": not errors, "checks": checks}
    lines = ["{name:<10}  {status:<7}  {message}".format(**one).rstrip() for one in checks]
    return Output(data, lines, has_failed=bool(errors))


def _show_extension(name: str) -> Output | None:
    """Unless a component has the name too, as the noise `none` does."""
    from rltrack.core.registry import load_extension

    kinds = [kind for kind in EXTENSION_KINDS if registry().has(kind, name)]
    if not kinds or any(registry().has(kind, name) for kind in KINDS):
        return None
    target = load_extension(kinds[0], name)
    about = getattr(target, "label", None) or inspect.getdoc(getattr(target, "score", target))
    about = (about or "").partition("\n\n")[0]
    data: dict[str, Any] = {
        "name": name,
        "kind": kinds[0],
        "about": about,
        "options": [],
        "presets": [],
    }
    usage = (
        f"{name} --help"
        if kinds[0] == "command"
        else f"tune AGENT ENV --set tune.{kinds[0]}={name}"
    )
    return Output(data, [f"{name} ({kinds[0]}): {about}"], [f"rltrack {usage}"])


def _describe_options(config: Any) -> list[dict[str, Any]]:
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


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
