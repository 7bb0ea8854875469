"""Whether `sys.exit` is ending this process. Python does not tell its exit handlers."""

import opcode
import sys
import traceback
from functools import cache, wraps
from types import FrameType
from typing import Any, NoReturn

_latest: tuple[Any, list[FrameType]] | None = None
"""The argument of the last call, and the frames that it was to end."""


@cache
def watch() -> None:
    """From now on."""
    original = sys.exit

    @wraps(original)
    def noted(status: Any = None, /) -> NoReturn:
        global _latest
        _latest = status, [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        original(status)

    sys.exit = noted


def uncaught() -> SystemExit | None:
    """For an exit handler. If the exit was caught, one of its frames has gone on and returned."""
    if _latest is None:
        return None
    status, frames = _latest
    endings = (opcode.opname[frame.f_code.co_code[frame.f_lasti]] for frame in frames)
    return None if any(one.startswith("RETURN") for one in endings) else SystemExit(status)
