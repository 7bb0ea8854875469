"""Videos of a group as it learns."""

import shutil
import time
from collections import deque
from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rltrack import interrupts
from rltrack.errors import InputError
from rltrack.media.files import drafting
from rltrack.plugin.callback import Observer
from rltrack.tracking.plots import optional
from rltrack.tracking.videos import one_notice, step_video
from rltrack.tracking.writer import RunWriter
from rltrack.training.filming import Filmer
from rltrack.training.group import Group
from rltrack.training.job import Job
from rltrack.training.member import Member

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

    def __init__(self, job: Job, cleanup: ExitStack) -> None:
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
