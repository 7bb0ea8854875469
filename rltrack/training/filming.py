"""Filming snapshots in another process, which training neither waits for nor is changed by."""

import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import torch

from rltrack.config.shipment import Shipment, pack
from rltrack.envs.carryover import isolated_world
from rltrack.errors import CannotRenderError, RunFailedError
from rltrack.plugin.holders import names_as_held
from rltrack.policies.playing import film_in, play
from rltrack.policies.policy import Policy, read_snapshot, save_snapshot
from rltrack.processes.child import Child
from rltrack.seeding import Purpose, episode_seeds
from rltrack.training.job import Job


class Filmer:
    """Films one video after another. Raises InputError if the job cannot leave this process."""

    def __init__(self, job: Job, *, rests: bool) -> None:
        """One that `rests` ends its process after each video, which frees the memory."""
        self._arguments = pack(job.config), job.model_dump(mode="json")
        self._suffix, self._rests = f".{job.config.video.format}", rests
        self.seconds: list[float] = []
        """How long each video has taken."""
        self._folder = TemporaryDirectory(prefix="rltrack-", ignore_cleanup_errors=True)
        self._thread = ThreadPoolExecutor(1)
        self._child: Child | None = None
        self._lock, self._is_closed = threading.Lock(), False

    def order(self, snapshot: dict[str, Any], seed: int, longest: int) -> Future[Path]:
        """A temporary file with the first episodes of that seed's evaluation."""
        path = Path(self._folder.name, f"{uuid4().hex}.pt")
        save_snapshot(snapshot, path)  # orders may pile up, and should not do so in memory
        return self._thread.submit(self._film, path, seed, longest)

    def close(self) -> None:
        """Drops what is not done."""
        with self._lock:
            self._is_closed = True
            if self._child:
                self._child.kill()
        self._thread.shutdown(cancel_futures=True)
        self._end_process()
        self._folder.cleanup()

    def _film(self, snapshot: Path, seed: int, longest: int) -> Path:
        start, video = time.monotonic(), snapshot.with_suffix(self._suffix)
        try:
            if reason := self._process().call("film", snapshot, seed, longest, video):
                raise CannotRenderError(reason)
        finally:
            snapshot.unlink()
            if self._rests:
                self._end_process()
        self.seconds.append(time.monotonic() - start)
        return video

    def _process(self) -> Child:
        with self._lock:
            if self._is_closed:
                raise RunFailedError("The filming was called off.")
            if self._child:
                return self._child
            child = Child("The filming", sys.executable, sys.path, f"{__name__}:Served")
            self._child = child
        child.receive()
        child.call("prepare", *self._arguments)
        return child

    def _end_process(self) -> None:
        with self._lock:
            child, self._child = self._child, None
        if child:
            child.close()


class Served:
    """The other process's side."""

    def prepare(self, shipment: Shipment, job: dict[str, Any]) -> None:
        torch.set_num_threads(1)
        shipment.unpack()
        self._job = Job.model_validate(job)

    def film(self, snapshot: Path, seed: int, longest: int, video: Path) -> str | None:
        """Returns the reason if the env cannot render."""
        config = self._job.config
        with names_as_held(self._job.plugins):
            policy = Policy(read_snapshot(snapshot), component=config.agent)
        seeds = episode_seeds(seed, Purpose.EVALUATION, config.video.episodes)
        episodes = play(policy, config, seeds, run_seed=seed, longest=longest)
        try:
            with isolated_world(config.eval_env, seed, render=True) as world:
                film_in(world, policy, config, episodes, video)
        except CannotRenderError as error:
            return error.reason
        return None

    def close(self) -> None:
        pass
