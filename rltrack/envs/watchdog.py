"""Noticing a call of an env that does not return.

A thread looks at the stack of the one that trains, so a step pays nothing for being watched.
"""

import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from types import FrameType

from rltrack.config.env_names import short_name
from rltrack.config.schema import EnvConfig
from rltrack.envs.adapters.python import PythonAdapter, close_env
from rltrack.envs.adapters.subprocess import SubprocessAdapter
from rltrack.envs.factory import make_world
from rltrack.envs.failures import EnvError, HungError, place_of
from rltrack.envs.unity.world import UnityAdapter

SECONDS_BEFORE_NOTICE = 60.0
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_TO_STOP = 3.0
_ALARM = getattr(signal, "SIGUSR2", None)
_CALLS = {
    PythonAdapter.step.__code__: "step",
    PythonAdapter.reset.__code__: "reset",
    UnityAdapter.step.__code__: "step",
    UnityAdapter.reset.__code__: "reset",
    SubprocessAdapter.wait.__code__: "its subprocess",
    make_world.__code__: "its constructor",
    close_env.__code__: "close",
}


@contextmanager
def watched(config: EnvConfig, say: Callable[[str], None]) -> Iterator[None]:
    """Inside, a hang gets a notice, fails at `env.step_timeout`, and gives way to Ctrl-C."""
    with ExitStack() as stack:
        bell, ear = map(stack.enter_context, socket.socketpair())
        watchdog = _Watchdog(config, say, ear)
        if _ALARM and threading.current_thread() is threading.main_thread():
            # Signals ring here even while native code keeps their handlers from running.
            bell.setblocking(False)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(bell.fileno()))
            stack.callback(signal.signal, _ALARM, signal.signal(_ALARM, watchdog.raise_verdict))
            watchdog.can_interrupt = True
        watchdog.start()
        stack.callback(watchdog.join)
        stack.callback(bell.shutdown, socket.SHUT_WR)
        try:
            yield
        except HungError as error:
            raise EnvError(str(error)) from None


class _Watchdog(threading.Thread):
    def __init__(self, config: EnvConfig, say: Callable[[str], None], ear: socket.socket) -> None:
        super().__init__(name="watchdog", daemon=True)
        self.can_interrupt = False
        self._config, self._say, self._ear = config, say, ear
        self._watched = threading.get_ident()
        self._call: FrameType | None = None  # held, so that no later call can pass for it
        self._began = 0.0
        self._has_told = self._is_wanted_to_stop = False
        self._verdict: tuple[BaseException, float] | None = None

    def run(self) -> None:
        self._ear.settimeout(_SECONDS_BETWEEN_LOOKS)
        while True:
            with suppress(TimeoutError):
                if not (signals := self._ear.recv(64)):
                    return
                self._is_wanted_to_stop |= bool({signal.SIGINT, signal.SIGTERM} & set(signals))
            self._look()

    def raise_verdict(self, *_: object) -> None:
        if self._verdict:
            (error, _since), self._verdict = self._verdict, None
            self._began = time.monotonic()
            raise error

    def _look(self) -> None:
        stack = list(traceback.walk_stack(sys._current_frames()[self._watched]))
        call = next((frame for frame, _ in reversed(stack) if frame.f_code in _CALLS), None)
        if call is not self._call:
            self._call, self._began = call, time.monotonic()
        if call is None:
            return
        seconds, limit = time.monotonic() - self._began, self._config.step_timeout
        is_late = bool(limit and seconds > limit and call.f_code is not make_world.__code__)
        must_stop = self._is_wanted_to_stop and seconds > _SECONDS_TO_STOP
        is_notable = seconds > SECONDS_BEFORE_NOTICE and not self._has_told
        if not (is_late or must_stop or is_notable):
            return
        inside = takewhile(lambda one: one[0] is not call, stack)
        place = place_of(reversed(list(inside)))
        what = (
            f"The env {short_name(self._config.id)} has been in {_CALLS[call.f_code]} for "
            f"{seconds:.0f} s{place}"
        )
        if self.can_interrupt and must_stop:
            self._interrupt(KeyboardInterrupt(), f"{what}.", 130)
        elif self.can_interrupt and is_late:
            what += ", which is over env.step_timeout."
            self._interrupt(HungError(what), what, 1)
        elif not self._has_told:
            self._has_told = True
            self._say(f"{what}. To fail a run whose env hangs, set env.step_timeout.")

    def _interrupt(self, error: BaseException, what: str, exit_code: int) -> None:
        assert _ALARM
        if not self._verdict:
            if isinstance(error, KeyboardInterrupt):
                self._say(what)
            self._verdict = error, time.monotonic()
            signal.pthread_kill(self._watched, _ALARM)
        elif time.monotonic() > self._verdict[1] + _SECONDS_TO_STOP:
            os.write(2, f"{what} Its native code cannot be interrupted. Exiting.\n".encode())
            os._exit(exit_code)
