"""Whether a run ends before its first update."""

import logging
from math import ceil

from rltrack.plugin.schedule import OnPolicyConfig
from rltrack.replay.buffer import ReplayBuffer
from rltrack.training.plan import Plan


def warn_if_no_update(plan: Plan, who: str = "this run") -> bool:
    """True if it has warned."""
    if reason := None if plan.agent.is_baseline else _why_no_update(plan):
        logging.getLogger("rltrack").warning(
            "Warning: %s will make no update, and so learn nothing: %s.", who, reason
        )
    return bool(reason)


def _why_no_update(plan: Plan) -> str | None:
    options, streams, steps = plan.agent_options, plan.task.n_streams, plan.config.steps

    def reached(step: int) -> int:
        """Streams step together."""
        return ceil(step / streams) * streams

    if isinstance(options, OnPolicyConfig):
        key, first = "n_steps", options.n_steps * streams
    elif not issubclass(plan.buffer, ReplayBuffer):
        return None  # it has a schedule of its own
    elif options.learning_starts > reached(steps):
        key, first = "learning_starts", options.learning_starts
    elif options.train_freq_unit == "steps":
        waited = max(reached(options.learning_starts) - streams, 0)
        key, first = "train_freq", (waited // options.train_freq + 1) * options.train_freq
    elif options.train_freq > (episodes := plan.config.stop.episodes or steps) + streams - 1:
        return (
            f"agent.train_freq is {options.train_freq:,} episodes, and the run has at most "
            f"{episodes:,}"
        )
    else:
        return None
    if first <= reached(steps):
        return None
    return (
        f"with agent.{key} at {getattr(options, key):,}, the first is due at step {first:,}, and "
        f"steps is {steps:,}. Raise steps, or lower agent.{key}"
    )
