"""Videos of a group as it learns. They are filmed in another process, so training never waits."""

import shutil
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from uuid import uuid4

import torch

from rltrack.config.user_code import pack
from rltrack.core.callback import Observer
from rltrack.core.registry import using_plugin_names
from rltrack.envs.carryover import isolated_adapter
from rltrack.envs.rendering import FilmingProcess
from rltrack.errors import CannotRenderError, InputError
from rltrack.media.files import drafting
from rltrack.policies.playing import draw_episodes, film_in, play
from rltrack.policies.policy import Policy, read_snapshot, save_snapshot
from rltrack.seeding import Purpose, episode_seeds
from rltrack.system import interrupts
from rltrack.tracking.artifacts import LOG_PLOTS, is_switched_on, one_notice, optional, step_video
from rltrack.tracking.writer import RunWriter
from rltrack.training.group import Group
from rltrack.training.job import TrainingJob
from rltrack.training.member import Member


class VideoQueue:
    """Films one video after another. Raises InputError if the job cannot leave this process."""

    def __init__(self, job: TrainingJob, *, keeps_process: bool) -> None:
        """Without `keeps_process`, the process ends after each video, which frees the memory."""
        self._user_code, self._job = pack(job.config), job.model_dump(mode="json")
        self._suffix, self._keeps_process = f".{job.config.video.format}", keeps_process
        self.seconds: list[float] = []
        """How long each video has taken."""
        self._folder = TemporaryDirectory(prefix="rltrack-", ignore_cleanup_errors=True)
        self._thread = ThreadPoolExecutor(1)
        self._process = FilmingProcess()

    def submit(self, snapshot: dict[str, Any], seed: int, longest: int) -> Future[Path]:
        """A temporary video, or else a plot, of the first episodes of that seed's evaluation."""
        path = Path(self._folder.name, f"{uuid4().hex}.pt")
        save_snapshot(snapshot, path)  # snapshots may pile up, and should not do so in memory
        return self._thread.submit(self._film, path, seed, longest)

    def close(self) -> None:
        """Drops what is not done."""
        self._process.kill()
        self._thread.shutdown(cancel_futures=True)
        self._process.close()
        self._folder.cleanup()

    def _film(self, snapshot: Path, seed: int, longest: int) -> Path:
        start, video = time.monotonic(), snapshot.with_suffix(self._suffix)
        try:
            if not self._process.has_started:
                self._process.call("run", self._user_code.unpack)
            made = self._process.call(
                "run", _film_snapshot, self._job, snapshot, seed, longest, video
            )
            if isinstance(made, str):
                raise CannotRenderError(made)
        finally:
            snapshot.unlink()
            if not self._keeps_process:
                self._process.close()
        self.seconds.append(time.monotonic() - start)
        return made


def _film_snapshot(
    job_data: dict[str, Any], snapshot: Path, seed: int, longest: int, video: Path
) -> Path | str:
    """In the filming process. Returns the file that it has made, or why there is none."""
    torch.set_num_threads(1)
    job = TrainingJob.model_validate(job_data)
    config = job.config
    with using_plugin_names(job.plugins):
        policy = Policy(read_snapshot(snapshot), component=config.agent)
    seeds = episode_seeds(seed, Purpose.EVALUATION, config.video.episodes)
    episodes = play(policy, config, seeds, run_seed=seed, longest=longest, n_traced=len(seeds))
    try:
        with isolated_adapter(config.eval_env, seed, render=True) as adapter:
            film_in(adapter, policy, config, episodes, video)
    except CannotRenderError as error:
        if not is_switched_on(LOG_PLOTS):
            return error.reason
        video = video.with_suffix(".png")
        draw_episodes(f"Seed {seed} at step {policy.snapshot['step']:,}", episodes, video)
    return video


_PARTS = 20
_FILMED_PARTS = (1, 4, 8, 12, 16)
_SHARE_OF_TIME = 0.025
_SECONDS_EXPECTED = 8.0  # for the first video, imports included


class _Pending(NamedTuple):
    video: Future[Path]
    step: int
    writers: list[RunWriter]


class ProgressVideos(Observer[Group]):
    """Asks for videos: of every seed on `video.every`, or else of the median one now and then."""

    def __init__(self, job: TrainingJob, cleanup: ExitStack) -> None:
        self._every, self._cleanup = job.config.video.every, cleanup
        self.interval = max(job.total_steps // _PARTS, 1) if self._every is None else self._every
        self._queue: VideoQueue | None = None
        self._pending: deque[_Pending] = deque()
        self._has_given_up = False

    def on_start(self, run: Group) -> None:
        self._started = run.step, time.monotonic()

    def on_interval(self, run: Group) -> None:
        if not run.is_running or self._has_given_up or not (self._every or self._can_afford(run)):
            return
        if not (queue := self._queue or self._new_queue(run)):
            return
        members = [member for member in run.members if member.is_running]
        median = sorted(members, key=_last_evaluation)[(len(members) - 1) // 2]
        for member in members if self._every else [median]:
            writers = [member.writer]
            if member is median and run.writers.parent:
                writers.append(run.writers.parent)
            video = queue.submit(member.snapshot(), member.seed, member.episode_log.longest)
            self._pending.append(_Pending(video, member.step, writers))

    def on_end(self, run: Group) -> None:
        """Only videos that were asked for are waited for."""
        while self._every and self._pending and not run.is_pruned and not interrupts.requested():
            wait([self._pending[0].video], timeout=0.2)
            self.collect(run)

    def collect(self, run: Group) -> None:
        """Log those that are ready. The first failure ends the filming, and so is told once."""
        while self._queue and self._pending and self._pending[0].video.done():
            pending, self._has_given_up = self._pending.popleft(), True
            with optional(run.writers.top, "the videos of training"), one_notice(run.writers.top):
                _log(pending)
                self._has_given_up = False
            if self._has_given_up:
                self._pending.clear()
                self._queue.close()

    def _can_afford(self, run: Group) -> bool:
        if run.job.together > 1:  # each of them would start a process to film
            return False
        if self._pending or run.step // (self.interval or 1) not in _FILMED_PARTS:
            return False
        first_step, start = self._started
        # A run may be stopped early, so count on no more than as long again.
        time_to_come = min((run.total_steps - first_step) / (run.step - first_step), 2)
        spent = self._queue.seconds if self._queue else []
        cost = sum(spent) + max(spent, default=_SECONDS_EXPECTED)
        return cost <= _SHARE_OF_TIME * time_to_come * (time.monotonic() - start)

    def _new_queue(self, run: Group) -> VideoQueue | None:
        try:
            if run.job.config.env.exclusive:
                raise InputError("Training is using the env's only instance.")
            self._queue = VideoQueue(run.job, keeps_process=bool(self._every))
            self._cleanup.callback(self._queue.close)
        except InputError as error:
            self._has_given_up = True
            tell = run.writers.top.say if self._every else run.writers.top.note
            tell(f"Warning: there are no videos until the run ends. {error}")
        return self._queue


class VideoCollection(Observer[Group]):
    """Videos get ready at any time, so this is called more often than they are asked for."""

    def __init__(self, videos: ProgressVideos) -> None:
        self._videos = videos

    def on_interval(self, run: Group) -> None:
        self._videos.collect(run)

    on_end = on_interval


def _last_evaluation(member: Member) -> float:
    return member.evaluations[-1][1] if member.evaluations else 0


def _log(pending: _Pending) -> None:
    video = pending.video.result()
    name = step_video(pending.step, video.suffix[1:])
    for writer in pending.writers:
        with drafting(writer.folder / name) as draft:
            shutil.copyfile(video, draft)
        writer.artifact(name)
    video.unlink()
