"""Scoring a member's policy as it learns, and keeping the best."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from statistics import fmean, pstdev
from typing import Any

from rltrack.core.callback import Observer
from rltrack.core.episode import CUT, Episode
from rltrack.engines.engine import Engine
from rltrack.envs.carryover import EnvCache
from rltrack.policies.playing import NotFiniteError, Played, count_cut, info_metrics, play
from rltrack.policies.policy import CompiledPolicy, Policy
from rltrack.seeding import Purpose, episode_seeds, global_generators, kept
from rltrack.training.group import Group
from rltrack.training.member import Member
from rltrack.training.plan import Plan


class Evaluator:
    """Plays evaluation episodes, with envs and a compiled policy that it reuses.

    The final test reuses neither, so that `rltrack eval` repeats it and a video shows it.
    """

    def __init__(self, plan: Plan, engine: Engine, cleanup: ExitStack) -> None:
        self._plan, self._engine = plan, engine
        self._env_cache = EnvCache(plan.config.eval_env, plan.config.eval.reuse_envs, cleanup)
        self._policy: CompiledPolicy | None = None

    def play(self, member: Member, snapshot: dict[str, Any]) -> list[Played]:
        config = self._plan.config
        with kept(global_generators()):  # an agent's constructor may draw from them
            played = play(
                self._policy_of(snapshot),
                config,
                episode_seeds(member.seed, Purpose.EVALUATION, config.eval.episodes),
                run_seed=member.seed,
                longest=member.episode_log.longest,
                env_cache=self._env_cache,
            )
        if self._policy:  # the trainer takes compiling out of the run's times
            self._engine.setup_seconds += self._policy.engine.setup_seconds
            self._policy.engine.setup_seconds = 0
        return played

    def _policy_of(self, snapshot: dict[str, Any]) -> Policy:
        plan = self._plan
        # Images are convolved in torch anyway, where the rows of ended episodes would cost time.
        if self._engine.name == "eager" or plan.device.type != "cpu" or plan.task.sees_images:
            return Policy(snapshot, plan.device, plan.config.agent)
        self._policy = self._policy or CompiledPolicy(snapshot, plan.config.agent)
        self._policy.switch_to(snapshot)
        return self._policy


class PeriodicEvaluation(Observer[Member]):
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
        snapshot = run.snapshot()
        if played := self._play(run, snapshot):
            self._report(run, snapshot, played)

    on_end = on_interval  # for a run that was stopped before its first step

    def _play(self, run: Member, snapshot: dict[str, Any]) -> list[Played]:
        played = unless_diverged(run, lambda: self._evaluator.play(run, snapshot))
        if played:
            snapshot["evaluation"] = {
                "return": fmean(episode.score for episode in played),
                "cut_at": min((one.ticks for one in played if one.is_cut), default=None),
            }
        return played

    def _score_to_beat(self, run: Member) -> float:
        if not run.best:
            return max((score for _, score in run.evaluations), default=-math.inf)
        # A score that was cut sooner than this one would be cannot be compared with it.
        if (run.best["evaluation"]["cut_at"] or math.inf) < run.episode_log.longest:
            self._play(run, run.best)
        return run.best["evaluation"]["return"]

    def _report(self, run: Member, snapshot: dict[str, Any], played: list[Played]) -> None:
        scores = [episode.score for episode in played]
        mean, deviation, cut = fmean(scores), pstdev(scores), count_cut(played)
        if mean >= self._score_to_beat(run):
            run.best = snapshot
        run.evaluations.append((run.step, mean))
        metrics = {"eval/return_mean": mean, "eval/return_std": deviation}
        run.episode_log.was_evaluation_cut |= bool(cut)
        more = info_metrics(played, "eval/")
        if run.episode_log.was_evaluation_cut:
            more[f"eval/{CUT}"] = cut
        metrics |= more
        run.recent_metrics |= more
        run.writer.metrics(run.step, metrics)
        remark = f", with {cut} of {len(played)} episodes cut" if cut else ""
        run.writer.note(f"Step {run.step}: evaluation {mean:.6g} ± {deviation:.3g}{remark}")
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
