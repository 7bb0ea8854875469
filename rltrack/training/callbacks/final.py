"""A member's last work: saving, testing and filming its best and final policies."""

import shutil
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from rltrack.plugin.callback import Observer
from rltrack.plugin.episode import CUT, SUCCESS, cut_tag
from rltrack.policies.playing import Played, count_cut, film, info_metrics, play
from rltrack.policies.policy import Policy, save_snapshot
from rltrack.seeding import Purpose, episode_seeds
from rltrack.tracking.plots import optional
from rltrack.tracking.videos import one_notice
from rltrack.training.callbacks.checkpointing import summarize
from rltrack.training.callbacks.evaluation import unless_diverged
from rltrack.training.member import Member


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


class Video(Observer[Member]):
    """Films the first episodes of the test."""

    def __init__(self, test: FinalTest) -> None:
        self._test = test

    def on_end(self, run: Member) -> None:
        config, writer, policies = run.plan.config, run.writer, self._test.policies
        videos = {name: f"videos/{name}.{config.video.format}" for name in policies}
        with optional(writer, f"the videos of seed {run.seed}"), one_notice(writer):
            for name, (snapshot, episodes) in policies.items():
                path = writer.folder / videos[name]
                if name == "best" and policies["best"] is policies["final"]:
                    shutil.copyfile(writer.folder / videos["final"], path)
                else:
                    policy = Policy(snapshot, component=config.agent)
                    film(policy, config, episodes[: config.video.episodes], path, run.seed)
                writer.artifact(videos[name])


def _test(member: Member, snapshot: dict[str, Any]) -> Tested:
    config = member.plan.config
    count = max(config.eval.test_episodes, config.video.episodes)
    policy = Policy(snapshot, member.plan.device, config.agent)
    seeds = episode_seeds(member.seed, Purpose.TEST, count)
    longest = member.episode_log.longest
    test = partial(play, policy, config, seeds, run_seed=member.seed, longest=longest)
    return Tested(snapshot, unless_diverged(member, test))
