"""An object in another process, and perhaps in another interpreter.

multiprocessing would not do: Dask's workers may not use it, and it starts only this interpreter.
"""

import io
import pickle
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, cast

from rltrack import crashes
from rltrack.envs import serve
from rltrack.errors import RunFailedError


class Child:
    """Makes `module:Class` with `arguments`. The first `receive` waits until that is done.

    The process ends when its input does, so it does not outlive a parent that is killed.
    """

    def __init__(
        self, title: str, python: str, import_path: Sequence[str], reference: str, *arguments: Any
    ) -> None:
        self.seconds_to_close = 10
        """After which the process is killed."""
        self._title = title
        self._process = subprocess.Popen(
            [python, serve.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is the parent's to handle, at a checkpoint
        )
        self._write((list(import_path), *reference.split(":")))
        self._write(arguments)

    def send(self, method: str, *arguments: Any) -> None:
        self._write((method, arguments))

    def receive(self) -> Any:
        """Raises RunFailedError if the call has raised, or the process has died."""
        answers = cast(io.BufferedReader, self._process.stdout)
        if not answers.peek(1).startswith(pickle.PROTO):
            self._report_death(answers.read().decode(errors="replace"))
        try:
            value, failure = pickle.load(answers)
        except (EOFError, pickle.UnpicklingError):
            self._report_death("")
        if failure:
            self.close()
            summary, traceback = failure
            raise RunFailedError(f"{self._title} failed: {summary}") from ChildProcessError(
                traceback
            )
        return value

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def close(self) -> None:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self.seconds_to_close)
        self._process.kill()
        self._process.wait()

    def _report_death(self, stacks: str) -> NoReturn:
        self.close()
        cause = crashes.cause_of_death(self._process.returncode, stacks)
        details = ChildProcessError(stacks) if stacks else None
        raise RunFailedError(f"{self._title} lost its process {cause}.") from details

    def _write(self, message: Any) -> None:
        assert self._process.stdin
        with suppress(OSError):  # `receive` reports its death
            self._process.stdin.write(pickle.dumps(message, serve.PROTOCOL))
            self._process.stdin.flush()
