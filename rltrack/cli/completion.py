"""Types of argument that a shell can complete. Each Tab runs this, so it imports nothing heavy."""

from collections.abc import Callable, Iterable
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from rltrack.core.registry import ComponentKind, registry
from rltrack.storage.home import Home, quote


class Offered(click.types.StringParamType):
    """Any text. Tab offers the known words that fit; failing those, files if `or_files`."""

    def __init__(
        self, known: Callable[[click.Context], Iterable[str]], *, or_files: bool = False
    ) -> None:
        self._known = known
        self._or_files = or_files

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        fitting = sorted(word for word in self._known(ctx) if word.startswith(incomplete))
        if self._or_files and not fitting:
            return [CompletionItem(incomplete, type="file")]
        return [CompletionItem(word) for word in fitting]


def words(*choices: str) -> Offered:
    return Offered(lambda _: choices)


def component(kind: ComponentKind) -> Offered:
    return Offered(lambda _: _registered(kind), or_files=True)


def _registered(kind: ComponentKind) -> list[str]:
    return [entry.name for entry in registry().entries if entry.kind == kind]


def _run_names(_: click.Context) -> list[str]:
    # click hands names to the shell unquoted, where one with a space would fall apart.
    return [name for name in Home().names() if quote(name) == name]


def _agents_if_first(ctx: click.Context) -> list[str]:
    return [] if ctx.params.get("target") else _registered("agent")


RUN = Offered(_run_names)
SOURCE = Offered(_run_names, or_files=True)
COMPONENT = Offered(lambda _: {entry.name for entry in registry().entries}, or_files=True)
TARGET = Offered(_agents_if_first, or_files=True)
FILE = click.Path(path_type=Path, readable=False)  # whoever opens it can explain a fault better
