"""Keeping escape codes in a run's text from reaching the terminal, which would obey them.

It imports nothing from rltrack, as an env's own interpreter runs it too.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from typing import Any, TextIO

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the newline


def printable(text: str) -> str:
    r"""Return text with each terminal control character replaced by a space.

    Args:
        text: Text from a run, such as its name or a message.

    Example:
        assert "\x1b" not in rltrack.printable("\x1b[2J my run")
    """
    return _CONTROLS.sub(" ", text)


class PrintableStream:
    """Passes on to `stream` what others print, as plain text."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(printable(text))

    def writelines(self, lines: Iterable[str]) -> None:
        self._stream.writelines(map(printable, lines))

    def isatty(self) -> bool:
        """So that those who ask send no colors."""
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def make_printable(record: logging.LogRecord) -> bool:
    """A filter for `logging`."""
    record.msg, record.args = printable(record.getMessage()), None
    return True
