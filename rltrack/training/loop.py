"""The one loop, which knows no algorithm: act, step the envs, and learn as the buffer says."""

from collections.abc import Sequence

from rltrack.engines.eager import EagerEngine
from rltrack.training.learner import Learner
from rltrack.training.seed_run import SeedRun


def advance(seeds: Sequence[SeedRun], engine: EagerEngine) -> None:
    """Take every running seed one step on. None, in a list by seed, is a seed that sits out."""
    observations = [seed.learner.observe() if seed.is_running else None for seed in seeds]
    choices = engine.call("explore", observations)
    learners = [
        seed.learner if seed.is_running and seed.step(choice) else None
        for seed, choice in zip(seeds, choices, strict=True)
    ]
    _prepare(learners, engine)
    due = [learner.buffer.take_due_updates() if learner else 0 for learner in learners]
    for done in range(max(due)):
        _update([one if done < n else None for one, n in zip(learners, due, strict=True)], engine)


def _prepare(learners: Sequence[Learner | None], engine: EagerEngine) -> None:
    rollouts = [learner.buffer.rollout() if learner else None for learner in learners]
    if any(rollouts):
        prepared = engine.call("prepare", rollouts)
        for learner, rollout, columns in zip(learners, rollouts, prepared, strict=True):
            if learner and rollout:
                learner.buffer.annotate({name: column.copy() for name, column in columns.items()})


def _update(learners: Sequence[Learner | None], engine: EagerEngine) -> None:
    batches = [learner.sample() if learner else None for learner in learners]
    for learner, result in zip(learners, engine.call("update", batches), strict=True):
        if learner and result:
            learner.buffer.reprioritize(result["priority"])

    if delay := engine.lanes[0].agent.update_delay:
        delayed = [
            batch if learner and learner.updates % delay == 0 else None
            for learner, batch in zip(learners, batches, strict=True)
        ]
        if any(delayed):
            engine.call("delayed_update", delayed)
