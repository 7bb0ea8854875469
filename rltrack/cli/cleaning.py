from collections.abc import Sequence

import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import RUN
from rltrack.errors import InputError
from rltrack.escapes import printable
from rltrack.media.text import count
from rltrack.store.home import Home, quote

_yes_flag = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
_WASTE = {
    "trash": "in the trash",
    "draft": "left by an import, a fork or a pack that was cut off",
    "code": "unpacked for --stored-code, and unpacked again when needed",
    "duplicates": "artifacts that are on disk twice",
    "state": "its resume state",
}


@click.command(cls=Command)
@click.argument("names", nargs=-1, required=True, type=RUN, metavar="NAME|GLOB...")
@_yes_flag
def rm(names: tuple[str, ...], yes: bool) -> Output:
    """Move runs to the trash: here, in MLflow and in Optuna."""
    from rltrack.notebook import removing

    chosen = removing.removable(names, Home())
    if not (yes or _confirm(chosen, f"Move {count(len(chosen), 'run')} to the trash?")):
        raise InputError("Nothing was removed. Answer y, or add --yes.")
    removed = removing.rm(*chosen)
    following = [f"rltrack restore {quote(removed[-1])}", "rltrack gc"]
    return Output({"removed": removed}, [f"In the trash: {', '.join(removed)}."], following)


@click.command(cls=Command)
@click.argument("removed", metavar="NAME")
@click.option("--name", metavar="NEW", help="What to call it, if its name is taken.")
def restore(removed: str, name: str | None) -> Output:
    """Bring a run back from the trash."""
    from rltrack.notebook import removing

    name = removing.restore(removed, name=name)
    return Output({"name": name}, [f"{name} is back."], [f"rltrack runs {quote(name)}"])


@click.command(cls=Command)
@click.option("--states", is_flag=True, help="Also drop what finished runs need to be extended.")
@_yes_flag
def gc(states: bool, yes: bool) -> Output:
    """Show what can be freed, ask, and empty the trash for good."""
    from rich.filesize import decimal

    from rltrack.notebook.collecting import collect, find_garbage

    garbage = find_garbage(Home(), states=states)

    def listing() -> list[str]:
        return [f"{one.name}: {decimal(one.size)}, {_WASTE[one.what]}" for one in garbage.waste]

    def total() -> str:
        return decimal(garbage.as_json()["bytes"])

    if not garbage.waste:
        frees, lines = False, ["There is nothing to free."]
    elif frees := yes or _confirm(listing(), f"Free {total()} for good?"):
        collect(garbage, Home())
        lines = [*(listing() if yes else []), f"Freed {total()}."]
    else:
        lines = ["Nothing was freed. Answer y, or add --yes."]
    lines += [f"Spared {name}. {reason}" for name, reason in garbage.spared.items()]
    return Output(garbage.as_json() | {"freed": frees}, lines)


def _confirm(lines: Sequence[str], question: str) -> bool:
    """With nobody to answer, the answer is no."""
    click.echo(printable("\n".join(lines)), err=True)
    try:
        return click.confirm(question, err=True)
    except click.Abort:
        click.echo(err=True)
        return False
