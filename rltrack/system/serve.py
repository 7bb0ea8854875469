"""The script that a Child runs: it makes one object, and calls its methods as it is asked to.

An object with a `take_over(parent)` method is given the channel instead, to use as it likes.
The script imports nothing from rltrack, so that any interpreter can run it.
"""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import pickle
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

PROTOCOL = 4
_SECONDS_AS_AN_ORPHAN = 10


class Parent:
    """The channel to the parent. Envs and plugins may print or read, so it leaves stdio to them."""

    def __init__(self) -> None:
        self._requests, self._answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        escapes = runpy.run_path(str(Path(__file__).parent.parent / "escapes.py"))
        sys.stdout = escapes["PrintableStream"](sys.stderr)
        faulthandler.enable(self._answers)  # a crash's stacks come in place of an answer

    def receive(self) -> Any:
        return pickle.load(self._requests)

    def messages(self) -> Iterator[Any]:
        """They end when the parent closes the channel, or dies."""
        while self._requests.peek(1):
            yield self.receive()

    def answer(self, value: object, failure: tuple[str, str] | None = None) -> None:
        self._answers.write(pickle.dumps((value, failure), PROTOCOL))
        self._answers.flush()


@contextmanager
def importing() -> Iterator[None]:
    """Large libraries load faster without the garbage collector, and their objects last anyway.

    Later collections skip all that exists by the end, so they are quick, and write to no page that
    forks share. Garbage that is made afterwards is collected as usual.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _end_as_an_orphan(parent: int) -> None:
    """A call that hangs would never find the channel closed."""
    if sys.platform == "win32":  # where an orphan's `getppid` does not change
        import _winapi

        with suppress(OSError):  # it is gone already
            process = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
            _winapi.WaitForSingleObject(process, _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(1)
    time.sleep(_SECONDS_AS_AN_ORPHAN)  # to save a checkpoint, or close a simulator
    os._exit(1)


def main(module: str, name: str, starter: str = "0") -> None:
    """`starter` is the parent's pid. On Windows, a venv's launcher stands between the two."""
    parent = Parent()
    pid = int(starter) if sys.platform == "win32" else os.getppid()
    threading.Thread(target=_end_as_an_orphan, args=[pid], daemon=True).start()
    sys.path[:1] = parent.receive()  # in place of this file's folder
    try:
        with importing():
            arguments = parent.receive()
            kind = getattr(importlib.import_module(module), name)
        served = kind(*arguments)
        if hasattr(served, "take_over"):
            served.take_over(parent)
            return
        with closing(served):
            parent.answer(None)
            for method, arguments in parent.messages():
                parent.answer(getattr(served, method)(*arguments))
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        is_ours = type(error).__module__.startswith("rltrack.")  # and so reads well by itself
        summary = first_line if is_ours else f"{type(error).__name__}: {first_line}"
        parent.answer(None, (summary, traceback.format_exc()))


if __name__ == "__main__":
    with suppress(OSError if os.name == "nt" else BrokenPipeError):  # the parent is gone
        main(*sys.argv[1:])
