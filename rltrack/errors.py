"""The errors that users are meant to read."""

import difflib
import errno
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rltrack.redaction import redact


class _RedactedError(Exception):
    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(one) if isinstance(one, str) else one for one in args))


class InputError(_RedactedError, ValueError):
    """Raised when an argument, a config or a file cannot be used. The message says what to do.

    It is a `ValueError`. On the command line, it prints its message and exits with 2.

    Example:
        try:
            rltrack.component("agent", "no-such-agent")
        except rltrack.InputError as error:
            print(error)
    """


class CannotRenderError(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"The env cannot render, so there is no video. {reason}")
        self.reason = reason


class RunFailedError(_RedactedError, RuntimeError):
    """Raised when a run or a study stops on an error. Its progress is kept for `resume`.

    It is a `RuntimeError`.

    Example:
        try:
            rltrack.resume("first")
        except rltrack.RunFailedError as error:
            print(error)
    """


class DiskFullError(RunFailedError):
    """No fault of the run's, so a study stops rather than fail the trial."""

    def __init__(self, message: str = "The disk is full. Free some space, then resume.") -> None:
        super().__init__(message)


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those behind it, however libraries have wrapped them."""
    if error is not None:
        yield error
        yield from causes_of(error.__cause__ or error.__context__)


def is_disk_full(error: BaseException | None) -> bool:
    return any(
        isinstance(one, DiskFullError)
        or (isinstance(one, OSError) and one.errno in (errno.ENOSPC, errno.EDQUOT))
        or getattr(one, "sqlite_errorname", None) == "SQLITE_FULL"
        for one in causes_of(error)
    )


@contextmanager
def naming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_disk_full(error):
            raise DiskFullError from error
        raise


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


def as_cause(error: BaseException) -> BaseException:
    """To raise from. Python prints a cause whole, so one that quotes a secret gets a stand-in."""
    text = "".join(traceback.format_exception(error))
    return error if redact(text) == text else Exception(redact(text))


def explain(error: Exception) -> str:
    """Our own message, or else the exception and where it was raised."""
    if isinstance(error, InputError | RunFailedError):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{describe(error)} ({place.filename}, line {place.lineno})"
