"""What a Slurm job runs: one Dask worker, with TLS and without a web server.

At SIGTERM, which Slurm sends to all of a job's processes, it stays until its job's last checkpoint
has been sent. Dask's own command would leave at once.
"""

import argparse
import asyncio
import logging
import signal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from distributed import Security, Worker
from distributed.comm.addressing import get_address_host
from distributed.core import Status
from distributed.utils import get_ip

UNWATCHED = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}
"""Dask's settings. What it samples for a dashboard would take a few percent of a core."""


class NoWebServer:
    """Even with its dashboard off, a Dask server would show its logs to anyone over HTTP."""

    def start_http_server(self, *_: Any, **__: Any) -> None:
        pass


class _Worker(NoWebServer, Worker):
    pass


def security_from(key: Path) -> Security:
    """One self-signed certificate and its key serve all sides. Only who can read them gets in."""
    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_{part}": str(key) for role in roles for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=str(key), **files)


async def serve(options: argparse.Namespace, scratch: str) -> None:
    is_leaving = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, is_leaving.set)
    async with _Worker(
        options.scheduler,
        name=options.name,
        host=None if options.interface else get_ip(get_address_host(options.scheduler)),
        interface=options.interface,
        security=security_from(options.key),
        nthreads=1,
        memory_limit=0,  # Slurm has the limit
        death_timeout=options.death_timeout,
        local_directory=scratch,
    ) as worker:
        ends = [asyncio.create_task(one) for one in (is_leaving.wait(), worker.finished())]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if worker.status == Status.running:
            worker.status = Status.closing_gracefully
        while worker.status == Status.closing_gracefully and worker.state.all_running_tasks:
            await asyncio.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("scheduler", "--name", "--interface", "--death-timeout"):
        parser.add_argument(name)
    parser.add_argument("--key", type=Path)
    options, _ = parser.parse_known_args()  # dask-jobqueue adds some
    if not options.key.exists():
        parser.exit(1, f"{options.key} is missing: the work has ended, or this node lacks it.\n")
    logging.getLogger("distributed").setLevel(logging.WARNING)
    dask.config.set(UNWATCHED)
    with TemporaryDirectory(prefix="rltrack-", ignore_cleanup_errors=True) as scratch:
        asyncio.run(serve(options, scratch))


if __name__ == "__main__":
    main()
