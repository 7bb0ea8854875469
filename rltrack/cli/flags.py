"""The flags that several commands share, and the settings that they stand for."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from rltrack.cli.completion import RUN, SOURCE, TARGET, component, words

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED = [
    click.argument("target", type=TARGET, nargs=-1, metavar="AGENT ENV | FILE"),
    click.option(
        "--command", metavar="LINE", help="Your own script, such as 'python ppo.py --seed {seed}'."
    ),
    click.option("--returns", metavar="TAG", help="Where a script logs its returns, if unusual."),
    click.option("--name", metavar="NAME", help="What to call it. One is made up by default."),
    click.option("--steps", metavar="N", help="Transitions for each seed, such as 5e4 or 50k."),
    click.option("--seeds", metavar="SEEDS", help="Such as 3, 0-4 or 1,5,9."),
    click.option(
        "--buffer", type=component("buffer"), metavar="BUFFER", help="Where experience is kept."
    ),
    click.option(
        "--noise", type=component("noise"), metavar="NOISE", help="How the agent explores."
    ),
    click.option(
        "--logger",
        type=component("logger"),
        metavar="LOGGER",
        multiple=True,
        help="One more logger.",
    ),
    click.option(
        "--callback",
        type=component("callback"),
        metavar="CALLBACK",
        multiple=True,
        help="One more callback.",
    ),
    click.option("--set", metavar="KEY=VALUE", multiple=True, help="Such as agent.lr=1e-3."),
    click.option(
        "--init", type=RUN, metavar="NAME", help="Start from the best weights of another run."
    ),
    click.option(
        "--demos",
        type=SOURCE,
        metavar="SOURCE",
        help="Learn from ./file.py:function, a run or minari:DATASET too.",
    ),
    click.option("--experiment", metavar="NAME", help="MLflow's; by default the env's id."),
    click.option(
        "--device",
        type=words("auto", "cpu", "cuda"),
        metavar="auto|cpu|cuda|cuda:N",
        help="auto takes a GPU if it can.",
    ),
    click.option(
        "--engine",
        type=words("auto", "eager", "compiled"),
        metavar="auto|eager|compiled",
        help="auto compiles long runs.",
    ),
    click.option(
        "--resume", is_flag=True, help="Go on with the work of this --name, if there is any."
    ),
    click.option("--dry-run", is_flag=True, help="Check and print the config; create nothing."),
]
stored_code_flag = click.option(
    "--stored-code", is_flag=True, help="Run the code that the run has stored, not today's files."
)
trust_flag = click.option(
    "--trust", is_flag=True, help="Run the code that a config from an archive or a server names."
)
_UNDER_TUNE = ("budget", "trials", "workers", "together", "storage", "scheduler")


def shared_flags(function: Function) -> Function:
    for decorate in reversed(_SHARED):
        function = decorate(function)
    return function


def parse_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that all requests have. Each setting remembers its flag."""
    from rltrack.config.settings import from_assignment, from_values
    from rltrack.core.references import anchor

    settings = []
    for flag, value in flags.items():
        if isinstance(value, str):
            key = f"tune.{flag}" if flag in _UNDER_TUNE else flag
            settings += from_values({key: value}, f"--{flag}")
    for flag in ("set", "space"):
        for text in flags.get(flag, ()):
            settings += from_assignment(text, f"--{flag}")
    for name in flags["callback"]:
        settings += from_values({"callbacks": name}, "--callback")[1:]  # keeping those before
    loggers = [anchor(name, Path.cwd()) for name in flags["logger"]]
    return {"overrides": settings, "more_loggers": loggers, "resume": bool(flags.get("resume"))}
