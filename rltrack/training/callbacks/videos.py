"""Videos of a group as it learns. They are filmed in another process, so training never waits."""

import shutil
import sys
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from uuid import uuid4

import torch

from rltrack.config.user_code import UserCode, pack
from rltrack.core.callback import Observer
from rltrack.core.registry import using_plugin_names
from rltrack.envs.carryover import isolated_adapter
from rltrack.errors import CannotRenderError, InputError, RunFailedError
from rltrack.media.files import drafting
from rltrack.policies.playing import film_in, play
from rltrack.policies.policy import Policy, read_snapshot, save_snapshot
from rltrack.seeding import Purpose, episode_seeds
from rltrack.system import interrupts
from rltrack.system.child import Child
from rltrack.tracking.artifacts import one_notice, optional, step_video
from rltrack.tracking.writer import RunWriter
from rltrack.training.group import Group
from rltrack.training.job import TrainingJob
from rltrack.training.member import Member


class Filmer:
    """Films one video after another. Raises InputError if the job cannot leave this process."""

    def __init__(self, job: TrainingJob, *, rests: bool) -> None:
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

    def prepare(self, user_code: UserCode, job: dict[str, Any]) -> None:
        torch.set_num_threads(1)
        user_code.unpack()
        self._job = TrainingJob.model_validate(job)

    def film(self, snapshot: Path, seed: int, longest: int, video: Path) -> str | None:
        """Returns the reason if the env cannot render."""
        config = self._job.config
        with using_plugin_names(self._job.plugins):
            policy = Policy(read_snapshot(snapshot), component=config.agent)
        seeds = episode_seeds(seed, Purpose.EVALUATION, config.video.episodes)
        episodes = play(policy, config, seeds, run_seed=seed, longest=longest)
        try:
            with isolated_adapter(config.eval_env, seed, render=True) as adapter:
                film_in(adapter, policy, config, episodes, video)
        except CannotRenderError as error:
            return error.reason
        return None

    def close(self) -> None:
        pass


_PARTS = 20
_FILMED_PARTS = (1, 4, 8, 12, 16)
_SHARE_OF_TIME = 0.025
_SECONDS_EXPECTED = 8.0  # for the first video, imports included


class _Order(NamedTuple):
    video: Future[Path]
    name: str
    writers: list[RunWriter]


class ProgressVideos(Observer[Group]):
    """Orders videos: of every seed on `video.every`, or else of the median one now and then."""

    def __init__(self, job: TrainingJob, cleanup: ExitStack) -> None:
        self._every, self._cleanup = job.config.video.every, cleanup
        self.interval = max(job.total_steps // _PARTS, 1) if self._every is None else self._every
        self._filmer: Filmer | None = None
        self._orders: deque[_Order] = deque()
        self._has_given_up = False

    def on_start(self, run: Group) -> None:
        self._started = run.step, time.monotonic()

    def on_interval(self, run: Group) -> None:
        if not run.is_running or self._has_given_up or not (self._every or self._can_afford(run)):
            return
        if not (filmer := self._filmer or self._new_filmer(run)):
            return
        members = [member for member in run.members if member.is_running]
        median = sorted(members, key=_last_evaluation)[(len(members) - 1) // 2]
        for member in members if self._every else [median]:
            writers = [member.writer]
            if member is median and run.writers.parent:
                writers.append(run.writers.parent)
            name = step_video(member.step, run.job.config.video.format)
            video = filmer.order(member.snapshot(), member.seed, member.episode_log.longest)
            self._orders.append(_Order(video, name, writers))

    def on_end(self, run: Group) -> None:
        """Only videos that were asked for are waited for."""
        while self._every and self._orders and not run.is_pruned and not interrupts.requested():
            wait([self._orders[0].video], timeout=0.2)
            self.collect(run)

    def collect(self, run: Group) -> None:
        """Log those that are ready. The first failure ends the filming, and so is told once."""
        while self._filmer and self._orders and self._orders[0].video.done():
            order, self._has_given_up = self._orders.popleft(), True
            with optional(run.writers.top, "the videos of training"), one_notice(run.writers.top):
                _log(order)
                self._has_given_up = False
            if self._has_given_up:
                self._orders.clear()
                self._filmer.close()

    def _can_afford(self, run: Group) -> bool:
        if run.job.together > 1:  # each of them would start a process to film
            return False
        if self._orders or run.step // (self.interval or 1) not in _FILMED_PARTS:
            return False
        first_step, start = self._started
        # A run may be stopped early, so count on no more than as long again.
        outlook = min((run.total_steps - first_step) / (run.step - first_step), 2)
        spent = self._filmer.seconds if self._filmer else []
        cost = sum(spent) + max(spent, default=_SECONDS_EXPECTED)
        return cost <= _SHARE_OF_TIME * outlook * (time.monotonic() - start)

    def _new_filmer(self, run: Group) -> Filmer | None:
        try:
            if run.job.config.env.exclusive:
                raise InputError("Training is using the env's only instance.")
            self._filmer = Filmer(run.job, rests=not self._every)
            self._cleanup.callback(self._filmer.close)
        except InputError as error:
            self._has_given_up = True
            tell = run.writers.top.say if self._every else run.writers.top.note
            tell(f"Warning: there are no videos until the run ends. {error}")
        return self._filmer


class VideoCollection(Observer[Group]):
    """Videos get ready at any time, so this is called more often than they are ordered."""

    def __init__(self, videos: ProgressVideos) -> None:
        self._videos = videos

    def on_interval(self, run: Group) -> None:
        self._videos.collect(run)

    on_end = on_interval


def _last_evaluation(member: Member) -> float:
    return member.evaluations[-1][1] if member.evaluations else 0


def _log(order: _Order) -> None:
    video = order.video.result()
    for writer in order.writers:
        with drafting(writer.folder / order.name) as draft:
            shutil.copyfile(video, draft)
        writer.artifact(order.name)
    video.unlink()
