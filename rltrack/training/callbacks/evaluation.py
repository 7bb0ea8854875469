"""Scoring a member's policy as it learns, and keeping the best."""

from collections.abc import Callable
from statistics import fmean, pstdev
from typing import Any

from rltrack.plugin.callback import Observer
from rltrack.plugin.episode import Episode
from rltrack.policies.player import NotFiniteError
from rltrack.policies.playing import Played, info_metrics
from rltrack.seeding import Purpose, episode_seeds
from rltrack.training.evaluator import Evaluator
from rltrack.training.group import Group
from rltrack.training.member import Member


class Evaluation(Observer[Member]):
    def __init__(self, every: int, evaluator: Evaluator) -> None:
        self.interval, self._evaluator = every, evaluator

    def on_start(self, run: Member) -> None:
        if run.step == 0 and self.interval:
            self.on_interval(run)

    def on_episode(self, run: Member, episode: Episode) -> None:
        if run.plan.config.env.exclusive and (every := self.interval):
            latest = run.evaluations[-1][0] if run.evaluations else 0
            if run.step // every > latest // every:
                self.on_interval(run)

    def on_interval(self, run: Member) -> None:
        if run.plan.config.env.exclusive and run.envs.is_mid_episode and run.is_running:
            return  # until `on_episode`
        if not run.check_finite() or (run.evaluations and run.evaluations[-1][0] == run.step):
            return
        snapshot, count = run.snapshot(), run.plan.config.eval.episodes
        seeds = episode_seeds(run.seed, Purpose.EVALUATION, count)
        if played := unless_diverged(run, lambda: self._evaluator.play(snapshot, seeds)):
            self._report(run, snapshot, played)

    on_end = on_interval  # for a run that was stopped before its first step

    def _report(self, run: Member, snapshot: dict[str, Any], played: list[Played]) -> None:
        scores = [episode.score for episode in played]
        mean, deviation = fmean(scores), pstdev(scores)
        if all(mean >= earlier for _, earlier in run.evaluations):
            run.best = snapshot
        run.evaluations.append((run.step, mean))
        metrics = {"eval/return_mean": mean, "eval/return_std": deviation}
        from_info = info_metrics(played, "eval/")
        metrics |= from_info
        run.recent_metrics |= from_info
        run.writer.metrics(run.step, metrics)
        run.writer.note(f"Step {run.step}: evaluation {mean:.6g} ± {deviation:.3g}")
        for callback in run.callbacks:
            callback.on_evaluation(run, dict(metrics))


class MeanEvaluation(Observer[Group]):
    """A member that has stopped early still counts, with its last score."""

    def __init__(self, every: int) -> None:
        self.interval = every

    def on_start(self, run: Group) -> None:
        if run.step == 0:
            self.on_interval(run)

    def on_interval(self, run: Group) -> None:
        scored = [member for member in run.members if member.evaluations and not member.failure]
        run.log_means({"eval/return_mean": member.evaluations[-1][1]} for member in scored)


def unless_diverged(member: Member, play: Callable[[], list[Played]]) -> list[Played]:
    """No episodes if the policy turns out to have diverged, which fails the member."""
    try:
        return play()
    except NotFiniteError as error:
        member.check_finite(str(error))
        return []
