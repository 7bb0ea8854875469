"""A job's results: its best and final policies, their test, and its plots and model."""

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from rltrack.analysis.results import is_cut, score_of
from rltrack.config.schema import RunConfig
from rltrack.core.callback import Observer
from rltrack.core.episode import CUT, SUCCESS, TEST_SET, cut_tag
from rltrack.errors import CannotRenderError
from rltrack.policies.playing import Played, count_cut, draw_episodes, film, info_metrics, play
from rltrack.policies.policy import Policy, save_snapshot
from rltrack.seeding import Purpose, episode_seeds
from rltrack.tracking.artifacts import (
    LOG_PLOTS,
    is_switched_on,
    log_median_videos,
    log_plots,
    one_notice,
    optional,
)
from rltrack.training.callbacks.checkpointing import summarize
from rltrack.training.callbacks.evaluation import unless_diverged
from rltrack.training.group import Group
from rltrack.training.member import Member

_BEST = "checkpoints/best.pt"
_SECONDS_APART_IN_A_STUDY = 60  # its many short trials would keep the loggers busy


class BestWeights(Observer[Group]):
    """Logs each member's best.pt as it improves, so that it can be tried while training goes on."""

    def __init__(self, every: int) -> None:
        self.interval = every
        self._logged_steps: dict[int, int] = {}
        self._logged_at = time.monotonic()

    def on_interval(self, run: Group) -> None:
        is_due = time.monotonic() > self._logged_at + _SECONDS_APART_IN_A_STUDY
        if run.is_running and (run.job.is_standalone or is_due):
            self.log(run)

    on_start = on_interval

    def log(self, group: Group) -> None:
        for member in group.members:
            if member.best and member.best["step"] != self._logged_steps.get(member.seed):
                save_snapshot(member.best, member.writer.folder / _BEST)
                member.writer.artifact(_BEST)
                self._logged_steps[member.seed] = member.best["step"]
        self._logged_at = time.monotonic()


class Results(Observer[Group]):
    def on_end(self, run: Group) -> None:
        top = run.writers.top.reader()
        if run.writers.parent:
            log_median_videos(run.writers.parent, top.children())
            if any(member.episode_log.was_evaluation_cut for member in run.members):
                run.writers.parent.tags(cut_tag(is_cut(top)))
        if run.job.is_standalone and (score := score_of(top)) is not None:
            run.writers.top.metrics(run.step, {"score": score})
            run.job.log_model(run.writers.top)


class Tested(NamedTuple):
    snapshot: dict[str, Any]
    episodes: list[Played]


class FinalTest(Observer[Member]):
    """A member that has diverged gets no scores, but keeps its best.pt."""

    def __init__(self) -> None:
        self.policies: dict[str, Tested] = {}
        """`final` and `best`, once they have been tested."""

    def on_end(self, run: Member) -> None:
        summarize(run)
        if run.best:
            run.writer.artifact("checkpoints/best.pt")
        if run.failure or not run.best:
            return
        snapshot = run.snapshot()
        save_snapshot(snapshot, run.writer.folder / "checkpoints/final.pt")
        run.writer.artifact("checkpoints/final.pt")

        final = _test(run, snapshot)
        best = final if run.best["step"] == run.step else _test(run, run.best)
        if not run.failure:
            self.policies = {"final": final, "best": best}
            count = run.plan.config.eval.test_episodes
            returns = {
                f"{name}_return": fmean(episode.score for episode in policy.episodes[:count])
                for name, policy in self.policies.items()
            }
            from_info = info_metrics(final.episodes[:count], "test/")
            cut = {
                CUT: count_cut(final.episodes[:count]),
                f"best_{CUT}": count_cut(best.episodes[:count]),
            }
            run.episode_log.was_evaluation_cut |= any(cut.values())
            if run.episode_log.was_evaluation_cut:
                run.writer.tags(cut_tag(bool(cut[CUT])))
            is_pruned = run.step < run.total_steps and run.stop_reason is None
            if not is_pruned:  # or it would pass for complete
                own = returns | cut if run.episode_log.was_evaluation_cut else returns
                run.log({f"test/{name}": value for name, value in own.items()} | from_info)
            run.writer.summarize(**returns, **cut, success_rate=from_info.get(f"test/{SUCCESS}"))
            if run.plan.config.eval.test_env_kwargs and not is_pruned:
                # Even a failure there must decide nothing, so it costs only these scores.
                with optional(run.writer, f"the scores of seed {run.seed} on the test set"):
                    run.writer.summarize(test_set={})
                    scores = _on_test_set(run, final.snapshot, best.snapshot)
                    run.log({f"{TEST_SET}{name}": value for name, value in scores.items()})
                    run.writer.summarize(test_set=scores)


class Video(Observer[Member]):
    """Films the first episodes of the test, or plots them if the env cannot render."""

    def __init__(self, test: FinalTest) -> None:
        self._test = test

    def on_end(self, run: Member) -> None:
        config = run.plan.config

        def record(snapshot: dict[str, Any], episodes: list[Played], path: Path) -> None:
            film(Policy(snapshot, component=config.agent), config, episodes, path, run.seed)

        def draw(snapshot: dict[str, Any], episodes: list[Played], path: Path) -> None:
            draw_episodes(f"Seed {run.seed} at step {snapshot['step']:,}", episodes, path)

        with optional(run.writer, f"the videos of seed {run.seed}"), one_notice(run.writer):
            try:
                self._log(run, config.video.format, record)
            except CannotRenderError:
                if is_switched_on(LOG_PLOTS):
                    self._log(run, "png", draw)
                raise

    def _log(self, run: Member, suffix: str, write: Callable[..., None]) -> None:
        policies, folder = self._test.policies, run.writer.folder
        for name, (snapshot, episodes) in policies.items():
            artifact = f"videos/{name}.{suffix}"
            if name == "best" and policies["best"] is policies["final"]:
                shutil.copyfile(folder / f"videos/final.{suffix}", folder / artifact)
            else:
                write(snapshot, episodes[: run.plan.config.video.episodes], folder / artifact)
            run.writer.artifact(artifact)


def _test(member: Member, snapshot: dict[str, Any]) -> Tested:
    config = member.plan.config
    test = partial(_play_test, member, snapshot, config, n_filmed=config.video.episodes)
    return Tested(snapshot, unless_diverged(member, test))


def _on_test_set(member: Member, final: dict[str, Any], best: dict[str, Any]) -> dict[str, float]:
    """Named like the metrics under `test/`."""
    config = member.plan.config.evaluated_with(member.plan.config.eval.test_env_kwargs)
    of_final = _play_test(member, final, config)
    of_best = of_final if best is final else _play_test(member, best, config)
    cut = {CUT: count_cut(of_final), f"best_{CUT}": count_cut(of_best)}
    return {
        "final_return": fmean(episode.score for episode in of_final),
        "best_return": fmean(episode.score for episode in of_best),
        **info_metrics(of_final),
        **(cut if any(cut.values()) else {}),
    }


def _play_test(
    member: Member, snapshot: dict[str, Any], config: RunConfig, n_filmed: int = 0
) -> list[Played]:
    policy = Policy(snapshot, member.plan.device, config.agent)
    seeds = episode_seeds(member.seed, Purpose.TEST, max(config.eval.test_episodes, n_filmed))
    longest = member.episode_log.longest
    return play(policy, config, seeds, run_seed=member.seed, longest=longest, n_traced=n_filmed)


_SECONDS_BETWEEN_PLOTS = 120  # for each member, since each has plots of its own


class Plots(Observer[Group]):
    def on_start(self, run: Group) -> None:
        self._drawn_at = time.monotonic()

    def on_interval(self, run: Group) -> None:
        n_members = len(run.members) * run.job.together
        is_stale = time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_PLOTS * n_members
        if is_stale and run.is_running:
            self.on_end(run)

    def on_end(self, run: Group) -> None:
        if run.is_pruned and not run.job.keeps_pruned:
            return
        window, threshold = run.plan.config.stop.window, run.plan.threshold
        for member in run.members:
            member.episode_log.flush()
            log_plots(member.writer, [member.writer.reader()], window, threshold)
        if parent := run.writers.parent:
            log_plots(parent, parent.reader().children(), window, threshold)
        self._drawn_at = time.monotonic()
