"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable

from rltrack.redaction import redact


class _RedactedError(Exception):
    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(one) if isinstance(one, str) else one for one in args))


class InputError(_RedactedError, ValueError):
    """Something the user gave cannot be used. The message says what, and how to mend it."""


class RunFailedError(_RedactedError, RuntimeError):
    """A run or a study stopped on an error. What it had done is kept, and it can be resumed."""


class DiskFullError(RunFailedError):
    """No fault of the run's, so a study stops rather than fail the trial."""


def suggest(given: str, known: Iterable[str], *, most: int = 20) -> str:
    """A sentence that offers the closest known name, or lists them when none is close."""
    by_folded = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(given.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    if 0 < len(by_folded) <= most:
        return f"Choose from: {', '.join(sorted(by_folded.values()))}."
    return ""


def describe(error: BaseException) -> str:
    """An exception on one line."""
    text, *more = [line.strip() for line in redact(str(error)).strip().split("\n")]
    if text.endswith(":") and more:  # only a heading
        text = f"{text} {more[0]}".strip()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
