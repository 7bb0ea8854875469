"""Noticing a call of an env that does not return.

A thread looks at the stack of the one that trains, so a step pays nothing for being watched.
"""

import math
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import takewhile
from types import FrameType

from rltrack.config.env_names import short_name
from rltrack.config.schema import EnvConfig
from rltrack.envs.adapters.gymnasium import PythonAdapter, close_env
from rltrack.envs.adapters.subprocess import SubprocessAdapter
from rltrack.envs.envs import Envs
from rltrack.envs.errors import EnvError, HungError, place_of
from rltrack.envs.factory import make_adapter
from rltrack.envs.rendering import FilmedEnv
from rltrack.envs.unity.adapter import UnityAdapter

SECONDS_BEFORE_NOTICE = 60.0
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_TO_STOP = 5.0
if sys.platform == "win32":
    _ALARM = signal.SIGBREAK
else:
    _ALARM = signal.SIGURG  # schedulers use SIGUSR1 and SIGUSR2
_MAKING, _FILMING = "its constructor", "a call for a video"
_CALLS = {
    method.__code__: name
    for name, methods in {
        "step": (PythonAdapter.step, UnityAdapter.step),
        "reset": (PythonAdapter.reset, UnityAdapter.reset),
        "close": (close_env,),
        "its subprocess": (SubprocessAdapter.wait, SubprocessAdapter.call),
        _MAKING: (make_adapter, Envs.__init__),
        _FILMING: (PythonAdapter.render, FilmedEnv.reset, FilmedEnv.step, FilmedEnv.add_frame),
    }.items()
    for method in methods
}

_is_watched = ContextVar("is_watched", default=False)


@contextmanager
def watched(config: EnvConfig, say: Callable[[str], None]) -> Iterator[None]:
    """Watch for a hang: warn, fail at `env.step_timeout`, and let Ctrl-C through."""
    if _is_watched.get():
        yield
        return
    with ExitStack() as stack:
        stack.callback(_is_watched.reset, _is_watched.set(True))
        bell, ear = map(stack.enter_context, socket.socketpair())
        watchdog = _Watchdog(config, say, ear)
        if threading.current_thread() is threading.main_thread():
            # Signals ring here even while native code keeps their handlers from running.
            bell.setblocking(False)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(bell.fileno()))
            stack.callback(
                signal.signal, _ALARM, signal.signal(_ALARM, watchdog.raise_timeout_error)
            )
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
        self._began = self._longest = 0.0
        self._signalled_at = math.inf
        self._has_told = False
        self._timeout_error: tuple[BaseException, float] | None = None

    def run(self) -> None:
        self._ear.settimeout(_SECONDS_BETWEEN_LOOKS)
        while True:
            with suppress(TimeoutError):
                if not (signals := self._ear.recv(64)):
                    return
                if {signal.SIGINT, signal.SIGTERM} & set(signals):
                    self._signalled_at = min(self._signalled_at, time.monotonic())
            self._look()

    def raise_timeout_error(self, *_: object) -> None:
        timeout_error, self._timeout_error = self._timeout_error, None
        if timeout_error:
            self._began = time.monotonic()
            raise timeout_error[0]
        if sys.platform == "win32":  # the user has pressed Ctrl-Break
            raise KeyboardInterrupt

    def _look(self) -> None:
        stack, now = (
            list(traceback.walk_stack(sys._current_frames()[self._watched])),
            time.monotonic(),
        )
        call = next((frame for frame, _ in reversed(stack) if frame.f_code in _CALLS), None)
        if call is not self._call:
            if self._call and _CALLS[self._call.f_code] != _MAKING:
                self._longest = max(self._longest, now - self._began)
            self._call, self._began = call, now
        if call is None:
            return
        name, seconds = _CALLS[call.f_code], now - self._began
        # A slow env is not a hung one, and its step is worth finishing for the checkpoint.
        is_in_the_way = now - max(self._began, self._signalled_at) > _SECONDS_TO_STOP
        must_stop = is_in_the_way and seconds > 2 * self._longest
        is_late = seconds > self._limit_for(name)
        if not (must_stop or is_late or (seconds > SECONDS_BEFORE_NOTICE and not self._has_told)):
            return
        place = place_of(reversed(list(takewhile(lambda one: one[0] is not call, stack))))
        what = (
            f"The env {short_name(self._config.id)} has been in {name} for {seconds:.0f} s{place}"
        )
        if self.can_interrupt and must_stop:
            self._interrupt(KeyboardInterrupt(), f"{what}.", 130)
        elif self.can_interrupt and is_late:
            what += ", which is over env.step_timeout."
            self._interrupt(EnvError(what) if name == _FILMING else HungError(what), what, 1)
        elif not self._has_told:
            self._has_told = True
            self._say(f"{what}. To fail a run whose env hangs, set env.step_timeout.")

    def _limit_for(self, name: str) -> float:
        if not self._config.step_timeout or name == _MAKING:
            return math.inf
        return max(self._config.step_timeout, SECONDS_BEFORE_NOTICE * (name == _FILMING))

    def _interrupt(self, error: BaseException, what: str, exit_code: int) -> None:
        if not (timeout_error := self._timeout_error):
            if isinstance(error, KeyboardInterrupt):
                self._say(what)
            self._timeout_error = error, time.monotonic()
            if sys.platform == "win32":
                signal.raise_signal(_ALARM)
            else:
                signal.pthread_kill(self._watched, _ALARM)
        elif (
            time.monotonic() > timeout_error[1] + _SECONDS_TO_STOP
            and "ipykernel" not in sys.modules
        ):
            os.write(2, f"{what} Its native code cannot be interrupted. Exiting.\n".encode())
            os._exit(exit_code)
