"""Logging what a member measures as it learns, and its group's means."""

from contextlib import ExitStack

from rltrack.core.callback import Observer
from rltrack.core.episode import Episode
from rltrack.core.tags import Tag
from rltrack.envs.factory import default_kwargs
from rltrack.storage.journal import Journal
from rltrack.training.group import Group
from rltrack.training.member import Member


class Divergence(Observer[Member]):
    """Fails a member that has diverged."""

    def on_interval(self, run: Member) -> None:
        run.check_finite()


class Episodes(Observer[Member]):
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup

    def on_start(self, run: Member) -> None:
        run.write_metrics()  # from callbacks' `on_start`, which a resume repeats at step 0
        run.writer.resume_from(run.step)
        run.episode_log.start(run.plan.env_name, run.plan.n_agents)
        self._cleanup.callback(run.episode_log.close)
        self._cleanup.callback(run.write_metrics)

    def on_episode(self, run: Member, episode: Episode) -> None:
        run.episode_log.add(episode.returns, episode.length, run.step, episode.metrics)


class Metrics(Observer[Member]):
    """Logs the means of what the agent has reported, the noise's metrics and the speed."""

    def on_start(self, run: Member) -> None:
        self._last = run.step, run.episode_log.seconds
        self._warned_of: set[str] = set()

    def on_interval(self, run: Member) -> None:
        if run.failure:
            return
        self._warn_of_gaps(run)
        (step, seconds), self._last = self._last, (run.step, run.episode_log.seconds)
        speed = {"time/steps_per_second": (run.step - step) / max(self._last[1] - seconds, 1e-9)}
        run.log(run.learner.take_metrics() | run.noise.metrics(run.step) | speed)
        run.write_metrics()
        if (rolling := run.episode_log.rolling_return) is not None:
            run.recent_metrics["train/rolling_return"] = rolling
        if (success := run.episode_log.rolling_success) is not None:
            run.recent_metrics["train/rolling_success"] = success

    def _warn_of_gaps(self, run: Member) -> None:
        for name in run.learner.not_finite():
            if name not in self._warned_of:
                self._warned_of.add(name)
                run.writer.say(
                    f"Warning: the metric {name} of seed {run.seed} was not finite by step "
                    f"{run.step}. Such values are left out of its mean."
                )


class MeanMetrics(Observer[Group]):
    """A member that has stopped counts with its last values, or the mean would fall as it left."""

    def __init__(self) -> None:
        self._last: dict[int, dict[str, float]] = {}

    def on_interval(self, run: Group) -> None:
        keys = {key for member in run.members for key in member.recent_metrics}
        run.log_means(self._held(member, keys) | member.recent_metrics for member in run.members)
        for member in run.members:
            member.recent_metrics.clear()

    on_end = on_interval

    def _held(self, member: Member, keys: set[str]) -> dict[str, float]:
        if member.stop_reason is None or member.failure:
            return {}
        if member.seed not in self._last:  # from its journal, where a resumed run finds them too
            points = Journal(member.writer.folder).points()
            self._last[member.seed] = {key: curve[max(curve)] for key, curve in points.items()}
        last = self._last[member.seed]
        return {key: last[key] for key in last if key in keys and not key.startswith("time/")}


class EngineFacts(Observer[Group]):
    """Again at the end, since a compiled engine may have fallen back."""

    def on_start(self, run: Group) -> None:
        facts = {"engine": run.engine.name, "device": str(run.plan.device)}
        run.writers.tags({Tag.ENGINE: facts["engine"], Tag.DEVICE: facts["device"]})
        run.writers.summarize(**facts)
        if names := default_kwargs(run.plan.config.env):
            run.writers.summarize(default_kwargs=names)
        if run.plan.agent.is_baseline:
            run.writers.summarize(is_baseline=True)

    on_end = on_start
