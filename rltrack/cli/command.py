"""What all commands share: --json, --debug, exit codes, and how results reach the screen."""

import gc
import json
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NoReturn

import click

from rltrack.core.options import parse_number
from rltrack.errors import InputError, RunFailedError, describe
from rltrack.escapes import PrintableStream, printable
from rltrack.redaction import redact
from rltrack.system import crashes, interrupts
from rltrack.system.serve import importing
from rltrack.text import cell


@dataclass(frozen=True)
class Output:
    data: dict[str, Any]
    """What --json prints."""
    lines: Sequence[Any]
    """What people read: plain text, or anything that rich can draw."""
    next_commands: Sequence[str] = field(default_factory=tuple)
    has_failed: bool = False


class Command(click.Command):
    """A command whose function returns an Output. `preload` is a large module that it needs."""

    def __init__(self, *args: Any, preload: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._preload = preload
        self.params += [
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON."),
            click.Option(["--debug"], is_flag=True, help="Show tracebacks."),
        ]

    @interrupts.may_close()
    def invoke(self, ctx: click.Context) -> None:
        as_json = ctx.meta["json"] = ctx.params.pop("as_json")
        debug = ctx.params.pop("debug") or ctx.find_root().params.get("debug", False)
        ctx.meta["debug"] = debug
        ctx.meta["stdout"] = interrupts.reserve_stdout() if as_json else sys.stdout
        crashes.show()
        try:
            with redirect_stdout(PrintableStream(sys.stderr)):  # an env's prints are no result
                if self._preload:
                    preload(self._preload)
                output = super().invoke(ctx)
        except click.ClickException:
            raise
        except InputError as error:
            _exit(f"Error: {error}", 2, debug)
        except RunFailedError as error:
            _exit(_with_notes(f"Failed: {error}", error), 1, debug)
        except KeyboardInterrupt as error:
            _exit(_with_notes("Interrupted.", error), 130, debug)
        except Exception as error:
            _exit(f"Failed: {describe(error)}\nAdd --debug for the traceback.", 1, debug)
        if output:
            show(output, as_json=as_json)
            ctx.exit(1 if output.has_failed else 0)


def preload(module: str) -> None:
    if module not in sys.modules:
        with importing():
            import_module(module)
        # MLflow and Matplotlib load later, and would set off eight full collections.
        gc.set_threshold(*gc.get_threshold()[:2], 100)


class Count(click.ParamType):  # type: ignore[type-arg]  # generic only from click 8.4
    """A positive whole number, also as 5e4 or 50k."""

    name = "count"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number = parse_number(str(value))
        if not isinstance(number, int) or not 1 <= number <= 10**15:
            self.fail(f"{value!r} is not a whole number from 1 to 1e15, such as 500, 5e4 or 50k.")
        return number


def show(output: Output, *, as_json: bool) -> None:
    stdout = click.get_current_context().meta["stdout"]
    if as_json:
        # JSON has no NaN or infinity.
        data = json.loads(json.dumps(output.data), parse_constant=lambda _: None)
        click.echo(json.dumps(data, indent=2), file=stdout)
        return
    from rich.console import Console
    from rich.segment import Segment, Segments

    width = None if stdout.isatty() else 200
    console = Console(file=stdout, width=width, markup=False, highlight=False, emoji=False)
    following = ["\n  ".join(["\nNext:", *output.next_commands])] if output.next_commands else []
    for line in [*output.lines, *following]:
        if isinstance(line, str):
            console.print(printable(line), soft_wrap=True)
        else:
            drawn = console.render(line)
            console.print(Segments(Segment(printable(one.text), one.style) for one in drawn))


def _with_notes(message: str, error: BaseException) -> str:
    return "\n".join([message, *getattr(error, "__notes__", ())])


def _exit(message: str, code: int, debug: bool) -> NoReturn:
    if debug:
        click.echo(printable(redact(traceback.format_exc())), err=True)
    click.echo("\n".join(map(cell, redact(message.strip()).splitlines())), err=True)
    sys.exit(code)
