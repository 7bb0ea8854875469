"""Putting a job together: its members, their engine, and the callbacks in their order."""

import random
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import numpy as np

from rltrack.core.callback import Observer
from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.engine import EagerEngine, Engine
from rltrack.execution.job import ShouldContinue
from rltrack.tracking.writer import Writers
from rltrack.training.callbacks.checkpointing import (
    Checkpointing,
    RestoreGroup,
    RestoreMember,
    WarmStart,
)
from rltrack.training.callbacks.demos import Demonstrations
from rltrack.training.callbacks.evaluation import Evaluator, MeanEvaluation, PeriodicEvaluation
from rltrack.training.callbacks.health import Health
from rltrack.training.callbacks.metrics import (
    Divergence,
    EngineFacts,
    Episodes,
    MeanMetrics,
    Metrics,
)
from rltrack.training.callbacks.results import BestWeights, FinalTest, Plots, Results, Video
from rltrack.training.callbacks.stopping import Pruning, Stopping
from rltrack.training.callbacks.videos import ProgressVideos, VideoCollection
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.group import Group
from rltrack.training.job import TrainingJob
from rltrack.training.member import Member
from rltrack.training.plan import Plan
from rltrack.training.trainer import Schedule, Trainer, TurnTakingTrainer


class Training:
    """A job that has started, from its latest checkpoint if any. `cleanup` closes what it opens."""

    def __init__(
        self,
        job: TrainingJob,
        writers: Writers,
        cleanup: ExitStack,
        should_continue: ShouldContinue | None = None,
    ) -> None:
        config, checkpoints = job.config, Checkpoints(job.folder)
        plan = Plan(config, job.device)
        state = checkpoints.load(plan.device, writers.say)
        if not state and job.has_saved():  # a part of a study; a run would have been refused
            writers.say(f"Warning: {job.title} has lost its checkpoint, and starts again.")

        self.members = members = _new_members(job, plan, writers, cleanup)
        learners = [member.learner for member in members]
        # One that fell back to eager would compile again until it met the same failure.
        is_eager = "eager" in (plan.engine(), state and state["engine"])
        if job.avoids_graphs and not is_eager:
            writers.say(f"Warning: {job.title} runs eagerly, as the GPU has failed twice.")
            is_eager = True
        engine: Engine = EagerEngine(learners)
        if not is_eager:
            engine = CompiledEngine(learners, writers.say, is_exposed=bool(members[0].callbacks))
        self.group = Group(job, writers, members, engine)
        self.checkpointing = Checkpointing(checkpoints, plan)
        self._best_weights = BestWeights(config.eval.every)

        saved = state["members"] if state else [None] * len(members)
        evaluator = Evaluator(plan, engine, cleanup)
        health = partial(Health, writers, set[str](), is_quiet=not job.is_standalone)
        demos = [Demonstrations(job, writers)] if config.demos and not state else []
        of_members = [
            _schedule(*pair, evaluator, health(), demos, writers, cleanup)
            for pair in zip(members, saved, strict=True)
        ]
        videos = ProgressVideos(job, cleanup)
        of_group = [
            RestoreGroup(state),
            EngineFacts(),
            MeanMetrics(),
            MeanEvaluation(config.eval.every),
            *([Pruning(should_continue, config.eval.every)] if should_continue else []),
            self.checkpointing,
            self._best_weights,
            *([videos, VideoCollection(videos)] if config.video.episodes else []),
            Results(),
            Plots(),
        ]
        kind = TurnTakingTrainer if config.env.exclusive else Trainer
        self.trainer = kind(engine, of_members, [Schedule(self.group, of_group)])
        self.trainer.start()

    def checkpoint(self) -> None:
        self.checkpointing.save(self.group)
        self._best_weights.log(self.group)


def _new_members(
    job: TrainingJob, plan: Plan, writers: Writers, cleanup: ExitStack
) -> list[Member]:
    # For envs and plugins that draw from the global generators.
    random.seed(job.config.seeds[0])
    np.random.seed(job.config.seeds[0])
    members = []
    for seed, writer in zip(job.config.seeds, writers.seeds, strict=True):
        members.append(Member(plan, seed, writer, job.total_steps))
        cleanup.callback(members[-1].envs.close)
    return members


def _schedule(
    member: Member,
    state: dict[str, Any] | None,
    evaluator: Evaluator,
    health: Health,
    demos: list[Demonstrations],
    writers: Writers,
    cleanup: ExitStack,
) -> Schedule[Member]:
    config, test = member.plan.config, FinalTest()
    callbacks: list[Observer[Member]] = [
        *([WarmStart(writers)] if config.init and not state else []),
        Divergence(),
        *cast(list[Observer[Member]], member.callbacks),
        *([RestoreMember(state)] if state else []),
        Episodes(cleanup),
        *demos,
        Stopping(config.stop),
        Metrics(),
        PeriodicEvaluation(config.eval.every, evaluator),
        *([health] if config.health and not member.agent.is_baseline else []),
        test,
        *([Video(test)] if config.video.episodes else []),
    ]
    return Schedule(member, callbacks)
