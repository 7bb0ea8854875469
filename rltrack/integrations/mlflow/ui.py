"""MLflow's UI, served on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from rltrack.errors import InputError, RunFailedError
from rltrack.integrations.mlflow.store import MLFLOW_DEFAULTS
from rltrack.redaction import redact

HOST = "127.0.0.1"
_USUAL_PORT = 5000
_SECONDS_TO_START = 180
_SERVER_DEFAULTS = {
    # None of this serves our runs. It is slow to start, or fetches from other hosts.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def choose_port(asked: int | None) -> int:
    """The port that was asked for; else 5000, or any free one if that is taken."""
    for port in [asked] if asked else [_USUAL_PORT, 0]:
        with suppress(OSError), socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError(f"Port {asked} is in use or not allowed. Choose another with --port.")


@contextmanager
def serve(
    store_uri: str,
    port: int,
    folder: Path,
    *options: str,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[subprocess.Popen[bytes]]:
    """A server that answers by the time the block starts. Its log goes in `folder`.

    `meanwhile` is called while it starts, which takes seconds.
    """
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    environment = {**MLFLOW_DEFAULTS, **_SERVER_DEFAULTS, **os.environ}
    environment["MLFLOW_BACKEND_STORE_URI"] = store_uri  # not an argument: it may hold a password
    log_path = folder / "ui.log"
    with log_path.open("wb") as log:
        server = subprocess.Popen(
            [*command, "--workers", "1", *options],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        meanwhile()
        deadline = time.monotonic() + _SECONDS_TO_START
        while not _is_healthy(port):
            if server.poll() is not None or time.monotonic() > deadline:
                last_words = redact(log_path.read_text(errors="replace")[-1000:])
                raise RunFailedError(f"MLflow's server did not start.\n{last_words}")
            time.sleep(0.25)
        yield server
    finally:
        _stop(server)


def _is_healthy(port: int) -> bool:
    connection = HTTPConnection(HOST, port, timeout=2)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def _stop(server: subprocess.Popen[bytes]) -> None:
    if hasattr(os, "killpg"):  # the command starts the real server as its child
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
    else:
        server.terminate()
    server.wait()
