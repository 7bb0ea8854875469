"""One seed and its record: what is measured, evaluated and logged as it learns."""

from statistics import fmean, pstdev
from typing import Any

from rltrack.plugin.task import Arrays
from rltrack.policies.playing import NotFiniteError, Played, play
from rltrack.policies.policy import Policy, config_in_snapshot, save_snapshot, take_snapshot
from rltrack.seeding import Purpose, episode_seeds
from rltrack.tracking.episodes import EpisodeLog
from rltrack.tracking.writer import RunWriter
from rltrack.training.learner import Learner
from rltrack.training.plan import Plan
from rltrack.training.state import capture, restore


class SeedRun:
    def __init__(self, plan: Plan, seed: int, writer: RunWriter, total_steps: int) -> None:
        self.plan = plan
        self.seed = seed
        self.writer = writer
        self.learner = Learner(plan, seed)
        self.episodes = EpisodeLog(writer, plan.config.stop, plan.threshold, total_steps)
        self.evaluations: list[tuple[int, float]] = []
        self.best: dict[str, Any] | None = None
        """The snapshot of the policy that did best in evaluation."""
        self.failure: str | None = None
        self.is_running = True
        self._total_steps = total_steps
        self._last_report = (0, 0.0)
        self._warned_of: set[str] = set()

    def start(self) -> None:
        """Call once, after any checkpoint has been loaded."""
        self.episodes.start(self.plan.env_name, self.plan.n_agents)
        self._last_report = (self.learner.steps, self.episodes.seconds)
        self.is_running = not self._is_done()

    def step(self, choice: Arrays) -> bool:
        """Act. False if the seed has diverged."""
        try:
            episodes = self.learner.step(choice)
        except NotFiniteError as error:
            self.check_finite(str(error))
            return False
        for episode in episodes:
            self.episodes.add(episode.returns, episode.length, self.learner.steps)
        if episodes or self.learner.steps >= self._total_steps:
            self.is_running = not self._is_done()
        return True

    def check_finite(self, symptom: str | None = None) -> bool:
        """Fail the seed if a loss or a weight is not finite, or if there is some other symptom."""
        lane = self.learner.lane
        if not self.failure and ((value := lane.diverged_value()) or symptom):
            cause = f"{value} is not finite" if value else symptom
            self.failure = f"Diverged at step {lane.diverged_at() or self.learner.steps}: {cause}."
            self.is_running = False
            self.writer.say(f"Seed {self.seed} failed. {self.failure}")
        return not self.failure

    def report(self) -> dict[str, float]:
        """Log what the components have measured since the last report."""
        steps, now = self.learner.steps, self.episodes.seconds
        self._warn_of_gaps()
        values = self.learner.lane.take_metrics() | self.learner.noise.metrics(steps)
        if steps > self._last_report[0]:
            elapsed = max(now - self._last_report[1], 1e-9)
            values["time/steps_per_second"] = (steps - self._last_report[0]) / elapsed
        self._last_report = (steps, now)
        self.writer.metrics(steps, values)
        rolling = self.episodes.rolling_return
        return values if rolling is None else values | {"train/rolling_return": rolling}

    def evaluate(self) -> None:
        """Score the policy, unless that has been done at this step, and keep it if it is best."""
        steps, config = self.learner.steps, self.plan.config
        if not self.check_finite() or (self.evaluations and self.evaluations[-1][0] == steps):
            return
        snapshot = self.snapshot()
        try:
            scores = [
                one.score for one in self.play(snapshot, Purpose.EVALUATION, config.eval.episodes)
            ]
        except NotFiniteError as error:
            self.check_finite(str(error))
            return
        mean, deviation = fmean(scores), pstdev(scores)
        if all(mean >= earlier for _, earlier in self.evaluations):
            self.best = snapshot
        self.evaluations.append((steps, mean))
        self.writer.metrics(steps, {"eval/return_mean": mean, "eval/return_std": deviation})
        self.writer.note(f"Step {steps}: evaluation {mean:.6g} ± {deviation:.3g}")

    def play(self, snapshot: dict[str, Any], purpose: Purpose, count: int) -> list[Played]:
        seeds = episode_seeds(self.seed, purpose, count)
        config = self.plan.config
        return play(Policy(snapshot, self.plan.device, config.agent), config, seeds)

    def snapshot(self) -> dict[str, Any]:
        learner = self.learner
        return take_snapshot(
            self.plan.config, learner.lane.agent, learner.normalizer, learner.steps
        ) | {"spaces": self.plan.spaces, "sources": self.plan.sources}

    def summarize(self) -> None:
        """Bring the record's summary and best.pt up to date."""
        self.writer.summarize(
            steps=self.learner.steps,
            episodes=self.episodes.count,
            updates=self.learner.updates,
            seconds=self.episodes.seconds,
            solved=self.episodes.solved,
            threshold=self.plan.threshold,
            evaluations=self.evaluations,
            best_evaluation=max((score for _, score in self.evaluations), default=None),
        )
        if self.best:
            save_snapshot(self.best, self.writer.folder / "checkpoints/best.pt")

    def state_dict(self) -> dict[str, Any]:
        return {name: capture(getattr(self, name)) for name in _STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _STATE:
            setattr(self, name, restore(getattr(self, name), state[name]))
        if self.best:  # one from 0.1.0 may hold secrets
            self.best |= config_in_snapshot(self.plan.config)

    def _warn_of_gaps(self) -> None:
        for name in self.learner.lane.not_finite():
            if name not in self._warned_of:
                self._warned_of.add(name)
                self.writer.say(
                    f"Warning: the metric {name} of seed {self.seed} was not finite by step "
                    f"{self.learner.steps}. Such values are left out of its mean."
                )

    def _is_done(self) -> bool:
        stop = self.plan.config.stop
        return bool(
            self.failure
            or self.learner.steps >= self._total_steps
            or (stop.episodes and self.episodes.count >= stop.episodes)
            or (stop.solved and self.episodes.solved)
        )


_STATE = ("learner", "episodes", "evaluations", "best", "failure")
