"""Saying why a run is not learning, and what to try."""

from collections import deque
from collections.abc import Iterator
from math import sqrt
from statistics import fmean

import numpy as np

from rltrack.core.callback import Observer
from rltrack.core.episode import Episode
from rltrack.core.tags import Tag
from rltrack.tracking.writer import Writers
from rltrack.training.member import Member

_FIRST_EPISODES = 20  # which stand for random play
_MANY_EPISODES = 200  # which show a small gain among noisy returns
_FIRST_STEPS = 2000
_LARGEST_OBSERVATION = 200
_USUAL_REWARDS = 1e-4, 100
_LEAST_ENTROPY = 0.01


class Health(Observer[Member]):
    """Each kind of trouble is said once for a job, and kept as a tag of each seed that has it."""

    def __init__(self, writers: Writers, told: set[str], *, is_quiet: bool) -> None:
        self._writers, self._told, self._is_quiet = writers, told, is_quiet
        self._found: dict[str, str] = {}
        self._first_scores: list[float] = []
        self._latest_scores: deque[float] = deque(maxlen=_MANY_EPISODES)
        self._largest_score = self._largest_rate = 0.0

    def on_start(self, run: Member) -> None:
        if run.n_episodes:
            reader = run.writer.reader()
            self._found = reader.summary.health
            self._told.update(self._found)
            for score, length in reader.episodes()[["r", "l"]].to_numpy().tolist():
                self._count(score, length)

    def on_episode(self, run: Member, episode: Episode) -> None:
        self._count(episode.score, episode.length / max(len(episode.returns), 1))

    def on_interval(self, run: Member) -> None:
        if run.failure or run.step < _FIRST_STEPS or run.n_episodes < 2 * _FIRST_EPISODES:
            return
        of_progress = dict(self._progress(run))
        if not of_progress and self._has_improved(run):
            self._withdraw(run)
        for kind, advice in [*self._scales(run), *self._values(run), *of_progress.items()]:
            if kind not in self._found:
                self._found[kind] = advice
                run.writer.summarize(health=self._found)
                self._tell(run, kind, advice)

    def _tell(self, run: Member, kind: str, advice: str) -> None:
        is_news = kind not in self._told
        self._told.add(kind)
        for writer in filter(None, [run.writer, self._writers.parent]):
            writer.tags({Tag.HEALTH_PREFIX + kind: advice})
        tell = run.writer.say if is_news and not self._is_quiet else run.writer.note
        tell(f"Warning: at step {run.step:,} of seed {run.seed}, {advice}")

    def _withdraw(self, run: Member) -> None:
        for kind in ("no_reward", "entropy", "no_progress"):
            if self._found.pop(kind, None):
                run.writer.summarize(health=self._found)
                for writer in filter(None, [run.writer, self._writers.parent]):
                    writer.tags({Tag.HEALTH_PREFIX + kind: f"Over by step {run.step:,}."})

    def _count(self, score: float, length: float) -> None:
        if len(self._first_scores) < _MANY_EPISODES:
            self._first_scores.append(score)
        self._latest_scores.append(score)
        self._largest_score = max(self._largest_score, abs(score))
        self._largest_rate = max(self._largest_rate, abs(score) / max(length, 1))

    def _scales(self, run: Member) -> Iterator[tuple[str, str]]:
        env = run.plan.config.env
        largest = 0 if run.task.sees_images else np.abs(run.envs.latest_obs).max()
        if largest > _LARGEST_OBSERVATION and not env.normalize_obs:
            advice = (
                f"observations reach {largest:,.0f}, and networks learn best from numbers near 1. "
                "Try env.normalize_obs=true."
            )
            yield "observation_scale", advice
        rate, (least, most) = self._largest_rate * env.reward_scale, _USUAL_REWARDS
        if rate and not (least < rate < most or env.normalize_reward or env.clip_reward):
            yield (
                "reward_scale",
                (
                    f"rewards come to {rate:.2g} a step, and agents learn best near 1. "
                    f"Try env.reward_scale={1 / self._largest_rate:.0e}."
                ),
            )

    def _values(self, run: Member) -> Iterator[tuple[str, str]]:
        env, metrics, gamma = run.plan.config.env, run.recent_metrics, run.agent.config.gamma
        unit = float(run.normalizer.reward_unit)
        value = unit * abs(metrics.get("value/q", metrics.get("value/v", 0)))
        if run.changes_rewards or gamma == 1:
            return
        if run.plan.config.demos or (run.relabels_goals and not self._largest_score):
            return  # it learns from rewards that its own episodes have not had
        # A truncated episode is valued as if it went on, and a soft agent adds its entropy.
        bonus = unit * abs(metrics.get("policy/temperature", 0) * metrics.get("policy/entropy", 0))
        endless = (self._largest_rate * env.reward_scale + bonus) / (1 - gamma)
        if value > 3 * max(self._largest_score * env.reward_scale, endless) + 3 * unit:
            expected = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
            yield (
                "values",
                (
                    f"the agent expects returns of {expected}, but none has been beyond "
                    f"{self._largest_score * env.reward_scale:.3g}. Try a lower agent.gamma, or "
                    "agent.layer_norm=true."
                ),
            )

    def _progress(self, run: Member) -> Iterator[tuple[str, str]]:
        if not self._largest_score:
            if run.step >= run.total_steps / 4:
                her = "" if run.relabels_goals else "--buffer her for an env with goals, "
                yield (
                    "no_reward",
                    (
                        f"no episode has had a return but 0. Try --callback rnd, {her}"
                        "or a reward for coming closer."
                    ),
                )
            return
        if run.plan.config.init or run.plan.config.demos or self._has_improved(run):
            return
        at_random = fmean(self._first_scores[:_FIRST_EPISODES])
        entropy = -run.recent_metrics.get("loss/entropy", -np.inf)
        if run.task.discrete and entropy < _LEAST_ENTROPY:
            yield (
                "entropy",
                (
                    "the policy has stopped exploring, and is no better than at first. Try "
                    "agent.ent_coef=0.01, or a lower agent.lr."
                ),
            )
        elif run.step >= run.total_steps:
            is_raw = not (run.plan.config.env.normalize_obs or run.task.sees_images)
            yield (
                "no_progress",
                (
                    f"it is no better than in its first, random episodes ({at_random:.3g}). "
                    f"Try more steps, {'env.normalize_obs=true, ' * is_raw}or `rltrack tune`."
                ),
            )

    def _has_improved(self, run: Member) -> bool:
        first, latest = self._first_scores, list(self._latest_scores)
        best = max([fmean(latest[-_FIRST_EPISODES:]), *(score for _, score in run.evaluations)])
        is_solved = run.plan.threshold is not None and best >= run.plan.threshold
        return is_solved or _beats(best, first[:_FIRST_EPISODES]) or _beats(fmean(latest), first)


def _beats(score: float, scores: list[float]) -> bool:
    """By two standard errors of their mean."""
    return score > fmean(scores) + 2 * float(np.std(scores, ddof=1)) / sqrt(len(scores))
