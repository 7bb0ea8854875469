"""Work that runs in a thread, and goes only as far as the test lets it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import rltrack
from support.envs import Dial


class Gated(Dial):
    """From its 30th step on it crawls, for as long as the file `gate` exists."""

    def __init__(self, gate="", level=1.0, **kwargs):
        super().__init__(level, **kwargs)
        self.gate = Path(gate)

    def respond(self, action):
        if self.lifetime >= 30 and self.gate.is_file():
            self.gate.with_suffix(".reached").touch()
            time.sleep(0.2)
        return super().respond(action)


class Gate:
    def __init__(self, folder):
        self.path, self._reached = folder / "gate", folder / "gate.reached"
        self.path.touch()

    def open(self):
        self.path.unlink(missing_ok=True)

    def wait(self, work):
        self._reached.unlink(missing_ok=True)
        wait_for(self._reached.exists, work)


@contextmanager
def in_background(name, function, /, *arguments, **keywords):
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(function, *arguments, **keywords)
        try:
            yield work
        finally:
            if not work.done():
                with suppress(rltrack.InputError):
                    rltrack.stop(name)


def wait_for(condition, work):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        assert not work.done(), work.exception()
        time.sleep(0.05)
