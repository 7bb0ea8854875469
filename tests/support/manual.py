"""The README and the pages under docs/, taken apart."""

import re
import shlex
from pathlib import Path

import click

from rltrack.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")),
]

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and the text of each fenced block."""
    return _BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))


def prose(page):
    return _BLOCK.sub("", (ROOT / page).read_text(encoding="utf-8"))


def commands(script):
    """Each command of a shell block, as its words."""
    lines = script.replace("\\\n", "").replace("&&", "\n").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def find_command(arguments):
    """The command that these arguments of `rltrack` call, and what is left for it."""
    command = main
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command, arguments
