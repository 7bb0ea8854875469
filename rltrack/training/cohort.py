"""A job's seeds, trained in step: reporting, evaluating and checkpointing on schedule."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from statistics import fmean
from typing import TypeAlias

import numpy as np

from rltrack import interrupts
from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.eager import EagerEngine
from rltrack.engines.torch_internals import has_cpp_compiler, has_triton
from rltrack.store.home import Home
from rltrack.tracking.plots import log_plots
from rltrack.tracking.writer import RunWriter
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.job import Job
from rltrack.training.loop import advance
from rltrack.training.plan import Plan
from rltrack.training.seed_run import SeedRun
from rltrack.training.state import capture, restore
from rltrack.training.warm_start import warm_start

Judge: TypeAlias = Callable[[int, Sequence[SeedRun]], bool]
"""Asked after each evaluation, with its number, whether training should go on."""

_SECONDS_BETWEEN_PLOTS = 120  # for each seed, since each has plots of its own


class Cohort:
    """Starts from the job's latest checkpoint, if it has one. `cleanup` closes what it opens."""

    def __init__(
        self, job: Job, parent: RunWriter | None, writers: Sequence[RunWriter], cleanup: ExitStack
    ) -> None:
        self.job = job
        self.parent = parent
        self.plan = plan = Plan(job.config, job.device)
        self._checksums = plan.sources  # now, before they can be edited
        # For envs and plugins that draw from the global generators.
        random.seed(job.config.seeds[0])
        np.random.seed(job.config.seeds[0])
        self.seeds: list[SeedRun] = []
        for number, writer in zip(job.config.seeds, writers, strict=True):
            self.seeds.append(SeedRun(plan, number, writer, job.total_steps))
            cleanup.callback(self.seeds[-1].learner.envs.close)
        self.checkpoints = Checkpoints(job.folder)
        lanes = [seed.learner.lane for seed in self.seeds]
        is_compiled = plan.engine() == "compiled"
        self.engine = CompiledEngine(lanes, self.say) if is_compiled else EagerEngine(lanes)
        self._plotted_at = time.monotonic()
        self._resumed_on: str | None = None
        self._checkpoint_step: int | None = None
        self._restore()
        for seed in self.seeds:
            seed.writer.resume_from(seed.learner.steps)
            seed.start()
            cleanup.callback(seed.episodes.close)
        if parent:
            parent.resume_from(self._checkpoint_step or self.steps)
        self.note_engine()

    @property
    def steps(self) -> int:
        """How far the slowest running seed has come."""
        running = [seed.learner.steps for seed in self.seeds if seed.is_running]
        return min(running) if running else max(seed.learner.steps for seed in self.seeds)

    def train(self, judge: Judge | None = None) -> bool:
        """Run until every seed is done. False if the judge cut it short."""
        config, total = self.job.config, self.job.total_steps
        report_every = max(min(total // 100, 1000), total // 1000, 1)
        now = self.steps
        if now == 0 and config.eval.every:
            self._evaluate(self.seeds)
        while running := [seed for seed in self.seeds if seed.is_running]:
            advance(self.seeds, self.engine)
            if self.engine.setup_seconds:
                self._discount_setup()
                self._notice_fallback()
            before, now = now, self.steps
            stopped = [seed for seed in running if not seed.is_running]
            if _passed(before, now, report_every) or stopped:
                self._report(running)
            if _passed(before, now, config.eval.every):
                self._evaluate(running)
                if judge and not judge(now // config.eval.every, self.seeds):
                    return False
            elif stopped:
                self._evaluate(stopped)
            must_stop = interrupts.requested()
            if must_stop or _passed(before, now, config.checkpoint.every):
                self.checkpoint()
            if must_stop:
                raise KeyboardInterrupt
        return True

    def checkpoint(self) -> None:
        state = {
            "seeds": [seed.state_dict() for seed in self.seeds],
            "globals": capture([random.getstate(), np.random.get_state()]),
            "setting": self._setting(),
            "step": self.steps,
            "is_eager": self.engine.name == "eager",
        }
        self.checkpoints.save(state, self.steps)
        for seed in self.seeds:
            seed.summarize()

    def log_means(self, by_seed: Iterable[dict[str, float]]) -> None:
        """Give the parent the mean of each metric."""
        if self.parent and (rows := [row for row in by_seed if row]):
            keys = dict.fromkeys(key for row in rows for key in row)
            means = {key: fmean(row[key] for row in rows if key in row) for key in keys}
            self.parent.metrics(self.steps, means)

    def plot(self) -> None:
        window, threshold = self.job.config.stop.window, self.plan.threshold
        for seed in self.seeds:
            seed.episodes.flush()
            log_plots(seed.writer, [seed.writer.reader()], window, threshold)
        if self.parent:
            log_plots(self.parent, self.parent.reader().children(), window, threshold)
        self._plotted_at = time.monotonic()

    def say(self, text: str) -> None:
        top, *others = self._writers()
        top.say(text)
        for writer in others:
            writer.note(text)

    def note_engine(self) -> None:
        facts = {"engine": self.engine.name, "device": str(self.plan.device)}
        for writer in self._writers():
            writer.tags({f"rltrack.{name}": value for name, value in facts.items()})
            writer.summarize(**facts)

    def _writers(self) -> list[RunWriter]:
        return [*([self.parent] if self.parent else []), *(seed.writer for seed in self.seeds)]

    def _discount_setup(self) -> None:
        """Whether the cache was warm must not show in a run's times."""
        for seed in self.seeds:
            seed.episodes.discount_time(self.engine.setup_seconds)
        self.engine.setup_seconds = 0

    def _notice_fallback(self) -> None:
        if self._resumed_on not in (None, self.engine.name):
            self._resumed_on = None
            self._warn_inexact(["the engine was compiled and is eager"])

    def _report(self, seeds: Sequence[SeedRun]) -> None:
        self.log_means([seed.report() for seed in seeds if seed.check_finite()])
        if time.monotonic() - self._plotted_at > _SECONDS_BETWEEN_PLOTS * len(self.seeds):
            self.plot()

    def _evaluate(self, seeds: Sequence[SeedRun]) -> None:
        for seed in seeds:
            seed.evaluate()
        # A seed that has stopped early still counts, with its last score.
        scored = [seed for seed in self.seeds if seed.evaluations and not seed.failure]
        if len(seeds) == sum(seed.is_running or seed in seeds for seed in self.seeds):
            self.log_means({"eval/return_mean": seed.evaluations[-1][1]} for seed in scored)

    def _setting(self) -> dict[str, str]:
        """What a resumed run must share with its checkpoint to go on bit for bit."""
        libraries = {name: version(name) for name in ("torch", "numpy", "gymnasium")}
        engine = self.plan.engine()
        if engine == "compiled" and self.plan.device.type == "cpu" and not has_cpp_compiler():
            engine = "traced, without a compiler"
        elif engine == "compiled" and self.plan.device.type == "cuda" and not has_triton():
            engine = "captured, without Triton"
        files = {f"checksum of {name}": value for name, value in self._checksums.items()}
        return {"device": self.plan.device.type, "engine": engine, **libraries, **files}

    def _restore(self) -> None:
        state = self.checkpoints.load(self.plan.device, self.say)
        if state is None:
            if self.job.has_saved():  # an unfinished part of a study; a run would have been refused
                self.say(f"Warning: {self.job.title} has lost its checkpoint, and starts again.")
            if source := self.job.config.init:
                home = Home(self.seeds[0].writer.reader().info.home)
                for seed in self.seeds:
                    learner = seed.learner
                    agent, normalizer = learner.lane.agent, learner.normalizer
                    kept = warm_start(self.plan, agent, normalizer, home, seed.seed)
                if kept:
                    self.say(f"The given options set {', '.join(kept)}; the rest is from {source}.")
            return
        for seed, own in zip(self.seeds, state["seeds"], strict=True):
            seed.load_state_dict(own)
        if state["is_eager"]:  # or it would compile again until it met the same failure
            self.engine = EagerEngine(self.engine.lanes)
        python_state, numpy_state = restore(None, state["globals"])
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        self._resumed_on, self._checkpoint_step = self.engine.name, state.get("step")
        self.say(f"Resuming from step {self.steps}.")

        changes = [
            f"the {name} was {state['setting'][name]} and is {value}"
            for name, value in self._setting().items()
            if state["setting"].get(name, value) != value
        ]
        if astray := [seed for seed in self.seeds if not seed.learner.envs.replayed_exactly]:
            for seed in astray:
                seed.learner.buffer.cut_episodes()
            changes.append("the env did not replay its episode")
        if changes:
            self._warn_inexact(changes)

    def _warn_inexact(self, changes: list[str]) -> None:
        self.say(f"Warning: this resume is not exact: {'; '.join(changes)}.")
        for writer in self._writers():
            writer.tags({"rltrack.inexact_resume": "; ".join(changes)})


def _passed(before: int, now: int, period: int) -> bool:
    return period > 0 and now // period > before // period
