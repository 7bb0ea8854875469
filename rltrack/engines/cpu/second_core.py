"""A thread that takes part of a wide network's arithmetic, for as long as a core is idle."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, process_time

import psutil

from rltrack.engines.devices import n_cores

_SECONDS_BETWEEN_LOOKS = 0.25
_FEWEST_PARTS_A_SECOND = 3000  # with fewer, it would spin for a gain of a few percent
_FEWEST_CORES = 1.7


class Board(ctypes.Structure):
    """Where programs offer their parts. They hold the GIL, so they offer one routine at a time."""

    _fields_ = (
        ("n_offered", ctypes.c_int64),
        ("must_stop", ctypes.c_int64),
        ("private", ctypes.c_int64 * 6),
    )
    help: Callable[[object], None] | None = None
    """Every program that offers parts has this function. It releases the GIL."""


BOARD = Board()
_has_helper = threading.Lock()


@contextmanager
def helping() -> Iterator[None]:
    """Nothing helps under OMP_NUM_THREADS=1, which is what the workers of a study get."""
    is_wanted = n_cores() > 1 and os.environ.get("OMP_NUM_THREADS") != "1"
    if not (is_wanted and _has_helper.acquire(blocking=False)):
        yield
        return
    is_over, BOARD.must_stop = threading.Event(), False
    thread = threading.Thread(target=_help, args=[is_over], name="second core", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        BOARD.must_stop = True
        thread.join()
        _has_helper.release()


def _help(is_over: threading.Event) -> None:
    is_worth_it = False
    while not is_over.is_set():
        began, n_offered, available = monotonic(), BOARD.n_offered, _core_seconds()
        if is_worth_it and BOARD.help:
            BOARD.help(ctypes.byref(BOARD))
        else:
            is_over.wait(_SECONDS_BETWEEN_LOOKS)
        seconds = monotonic() - began
        is_worth_it = (
            BOARD.n_offered - n_offered > _FEWEST_PARTS_A_SECOND * seconds
            and _core_seconds() - available > _FEWEST_CORES * seconds
        )


def _core_seconds() -> float:
    """The time that this process has had, and that the cores it may use have been idle."""
    idle = [core.idle for core in psutil.cpu_times(percpu=True)]
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(idle))
    return process_time() + sum(seconds for core, seconds in enumerate(idle) if core in own)
