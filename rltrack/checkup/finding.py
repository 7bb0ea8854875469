"""What one of the doctor's checks found."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from rltrack.errors import describe


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "warning", "failed"]
    message: str
    """What was found and, unless it is ok, what to do."""


class ProblemError(Exception):
    """What a check found wrong."""


def examine(name: str, check: Callable[[], str], advice: str) -> Finding:
    """`check` says what it found, or raises."""
    try:
        return Finding(name, "ok", check())
    except Exception as error:
        problem = str(error) if isinstance(error, ProblemError) else describe(error)
        return Finding(name, "failed", f"{problem.rstrip('.')}. {advice}")
