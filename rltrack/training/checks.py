"""Checks before a run starts: whether its env is exclusive, and whether it updates."""

import logging
from contextlib import closing
from math import ceil

from rltrack.config.env_names import find_spec, is_unity
from rltrack.config.schema import EnvConfig
from rltrack.core.options import OnPolicyConfig
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.errors import EnvError
from rltrack.envs.factory import make_adapter, reporting_env_errors
from rltrack.errors import InputError
from rltrack.replay.buffer import ReplayBuffer
from rltrack.seeding import global_generators, kept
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


_KNOWN_TO_BE_INDEPENDENT = ("gymnasium.", "ale_py.")
_REPEATS = 8  # so that chance does not make an env that ignores its seed look shared


def exclusive_if_needed(plan: Plan) -> Plan:
    """With `env.exclusive` left open, it is turned on for an env whose instances collide."""
    env = plan.config.env
    if env.exclusive is not None or is_unity(env.id):
        return plan
    spec = find_spec(env.id)
    if spec and str(spec.entry_point).startswith(_KNOWN_TO_BE_INDEPENDENT):
        return plan
    with reporting_env_errors(env, "failed as it began"):
        evidence = _collision(env)
    if not evidence:
        return plan
    finding = f"There can be only one {plan.env_name} at a time: {evidence}"
    if plan.is_vector or (clash := env.clashes_with_exclusive()):
        remedy = "Make a single env" if plan.is_vector else f"Leave out {clash}"
        raise InputError(
            f"{finding} {remedy} and set env.exclusive=true, or set it to false to go on anyway."
        )
    logging.getLogger("rltrack").warning(
        "%s So env.exclusive is on, and evaluation takes turns with training.", finding
    )
    exclusive = env.model_copy(update={"exclusive": True})
    return Plan(plan.config.model_copy(update={"env": exclusive}))


def _collision(config: EnvConfig) -> str | None:
    with closing(make_adapter(config)) as first:
        alone = _first_step(first)
        try:
            with closing(make_adapter(config)) as second:
                is_disturbed = all(
                    _first_step(first, second) != alone and _first_step(first) == alone
                    for _ in range(_REPEATS)
                )
        except (InputError, EnvError) as error:
            return f"a second one fails. {str(error).rstrip('.')}."
    return "stepping a second one changes the first." if is_disturbed else None


def _first_step(adapter: EnvAdapter, other: EnvAdapter | None = None) -> list[bytes]:
    """What the first step of an episode gives."""
    adapter.reset(seed=0)
    if other:
        with kept(global_generators()):  # an env that draws from them still has its own state
            other.reset(seed=1)
            other.step(other.plain_actions())
    adapter.step(adapter.plain_actions())
    return [adapter.columns[name].tobytes() for name in ("next_obs", "reward", "terminated")]
