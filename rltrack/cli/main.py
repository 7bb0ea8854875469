"""The `rltrack` command: the group of all commands that plugins register, the built-in ones too."""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any, cast

import click

from rltrack.core.registry import Entry, ExtensionKind, load_extension, registry
from rltrack.errors import InputError
from rltrack.escapes import printable
from rltrack.system import windows


class RegisteredCommands(click.Group):
    """A plugin's command that is given as a string is imported only once it is chosen."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.commands = cast(Any, _Listing())  # click only reads it

    def main(self, args: Sequence[str] | None = None, *rest: Any, **options: Any) -> Any:
        if windows.IS_WINDOWS:
            args = windows.expand_paths(sys.argv[1:]) if args is None else args
            for stream in (sys.stdout, sys.stderr):
                if isinstance(stream, io.TextIOWrapper):  # a pipe or a file would get cp1252
                    stream.reconfigure(encoding="utf-8", errors=stream.errors)
        return super().main(args, *rest, **options)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, *rest = args
        with redirect_stdout(sys.stderr):  # what a plugin prints at import is no result
            try:
                if registry().has("command", name):
                    return name, _load(name), rest
            except InputError:
                if not ctx.resilient_parsing:  # Tab has nobody to tell
                    raise
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            if ctx.params["debug"]:
                raise
            click.echo(printable(f"Error: {error}"), err=True)
            ctx.exit(2)


class _Listing(Mapping[str, click.Command]):
    """The commands as --help and Tab show them."""

    def __getitem__(self, name: str) -> click.Command:
        entry = _entries()[name]
        if isinstance(entry.target, click.Command):
            return entry.target
        if entry.is_built_in:
            return _load(name)
        return click.Command(name, help=f"From the plugin {entry.package}.")

    def __iter__(self) -> Iterator[str]:
        return iter(_entries())

    def __len__(self) -> int:
        return len(_entries())


def _entries() -> dict[str, Entry[ExtensionKind]]:
    with redirect_stdout(sys.stderr):
        found = registry()
    return {found.usable_name(one): one for one in found.extensions if one.kind == "command"}


def _load(name: str) -> click.Command:
    command = load_extension("command", name)
    if not isinstance(command, click.Command):
        raise InputError(f"The command {name} is not click's. Decorate it with @click.command().")
    return command


@click.group(
    "rltrack",
    cls=RegisteredCommands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="rltrack")
@click.option("--debug", is_flag=True, hidden=True)
def main(debug: bool) -> None:
    """Train and tune reinforcement-learning agents with Optuna, tracked in MLflow.

    Everything is kept under RLTRACK_HOME (default ./rltrack-runs). To begin:

    \b
      rltrack train dqn CartPole-v1
      rltrack ui
    """
