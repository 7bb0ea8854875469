"""An object in another process, and perhaps in another interpreter.

multiprocessing would not do: Dask's workers may not use it, it starts only this interpreter, and
it runs the user's script again.
"""

import io
import os
import pickle
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn, Protocol, cast

from rltrack.errors import RunFailedError
from rltrack.system import crashes, serve
from rltrack.system.windows import DEAF_TO_CTRL_C


class Process(Protocol):
    """As much of `subprocess.Popen` as a Child needs."""

    stdin: Any
    stdout: Any
    returncode: Any

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def kill(self) -> None: ...


class Child:
    """Makes `module:Class` with `arguments`. The first `receive` waits until that is done.

    `python` is the interpreter to start, with `variables` and `descriptors`, or a `ForkServer`.
    The process ends when its input does, so it does not outlive a parent that is killed.
    """

    def __init__(
        self,
        title: str,
        python: str | Callable[[str], Process],
        import_path: Sequence[str],
        reference: str,
        *arguments: Any,
        variables: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self.seconds_to_close = 10
        """After which the process is killed."""
        self.cause_of_death: str | None = None
        """Once `receive` has found the process dead."""
        self._title = title
        if callable(python):
            self._process = python(reference)
        else:
            self._process = subprocess.Popen(
                [python, serve.__file__, *reference.split(":"), str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, **(variables or {})},
                pass_fds=descriptors,
                **DEAF_TO_CTRL_C,
            )
        self._requests = cast(io.BufferedWriter, self._process.stdin)
        self._answers = cast(io.BufferedReader, self._process.stdout)
        self.write(list(import_path))
        self.write(arguments)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def send(self, method: str, *arguments: Any) -> None:
        self.write((method, arguments))

    def write(self, message: Any) -> None:
        data = pickle.dumps(message, serve.PROTOCOL)
        with suppress(OSError, ValueError):  # it is dead or closed, which `receive` reports
            self._requests.write(data)
            self._requests.flush()

    def receive(self) -> Any:
        """Raises RunFailedError if the call has raised, or the process has died."""
        # On Windows, stacks also come for faults that native code handles, as COM does.
        stacks = b""
        while not (ahead := self._answers.peek(1)).startswith(pickle.PROTO):
            if not ahead:
                self._report_death(stacks.decode(errors="replace"))
            stacks += self._answers.read(len(ahead.partition(pickle.PROTO)[0]))
        try:
            value, failure = pickle.load(self._answers)
        except (EOFError, pickle.UnpicklingError):
            self._report_death("")
        if failure:
            self.close()
            summary, traceback = failure
            raise RunFailedError(f"{self._title} failed: {summary}") from ChildProcessError(
                traceback
            )
        return value

    def close(self) -> None:
        """Not while another thread is in `receive`; `kill` is for that."""
        for pipe in (self._requests, self._answers):
            with suppress(OSError):
                pipe.close()
        self.kill(after=self.seconds_to_close)

    def kill(self, after: float = 0) -> None:
        """End the process, if it has not ended by itself after that many seconds."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(after)
        with suppress(OSError):
            self._requests.close()
        self._process.kill()
        self._process.wait()

    def _report_death(self, stacks: str) -> NoReturn:
        self.close()
        self.cause_of_death = crashes.cause_of_death(self._process.returncode, stacks)
        details = ChildProcessError(stacks) if stacks else None
        raise RunFailedError(f"{self._title} lost its process {self.cause_of_death}.") from details
