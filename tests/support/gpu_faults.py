"""Callbacks that fail as a GPU does, with CUDA's own words."""

import os
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from rltrack import Callback, Options, option

ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered"
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"


class Faults(Callback):
    """Breaks its process for good at step 30, the first few `times` that any run gets there."""

    class Config(Options):
        times: int = option(1, "How many faults there are in all")

    interval = 30

    def on_start(self, run):
        if Path(f"fault-{os.getpid()}").exists():
            raise torch.AcceleratorError(ILLEGAL_ACCESS)

    def on_interval(self, run):
        if len(list(Path().glob("fault-*"))) < self.config.times:
            Path(f"fault-{os.getpid()}").touch()
            raise torch.AcceleratorError(ILLEGAL_ACCESS)


class ExclusiveCard(Callback):
    """The first process to use it keeps it, and trains only once another has been refused."""

    def on_start(self, run):
        from support.processes import wait_until

        try:
            _context()
        except Timeout:
            Path("refused").touch()
            raise torch.AcceleratorError(BUSY) from None
        wait_until(Path("refused").exists)


@cache
def _context():
    return FileLock("card.lock").acquire(blocking=False)
