"""Noticing, before training, that an env cannot exist twice."""

import logging
from contextlib import closing

from rltrack.config.env_names import find_spec, is_unity
from rltrack.config.schema import EnvConfig
from rltrack.envs.factory import blaming_the_env, make_world
from rltrack.envs.failures import EnvError
from rltrack.envs.world import World
from rltrack.errors import InputError
from rltrack.seeding import global_generators, kept
from rltrack.training.plan import Plan

_KNOWN_TO_BE_APART = ("gymnasium.", "ale_py.")
_REPEATS = 8  # so that chance does not make an env that ignores its seed look shared


def exclusive_if_needed(plan: Plan) -> Plan:
    """With `env.exclusive` left open, it is turned on for an env whose instances collide."""
    env = plan.config.env
    if env.exclusive is not None or is_unity(env.id):
        return plan
    spec = find_spec(env.id)
    if spec and str(spec.entry_point).startswith(_KNOWN_TO_BE_APART):
        return plan
    with blaming_the_env(env, "failed as it began"):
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
    with closing(make_world(config)) as first:
        alone = _opening(first)
        try:
            with closing(make_world(config)) as second:
                is_disturbed = all(
                    _opening(first, second) != alone and _opening(first) == alone
                    for _ in range(_REPEATS)
                )
        except (InputError, EnvError) as error:
            return f"a second one fails. {str(error).rstrip('.')}."
    return "stepping a second one changes the first." if is_disturbed else None


def _opening(world: World, meddler: World | None = None) -> list[bytes]:
    """What the first step of an episode gives."""
    world.reset(seed=0)
    if meddler:
        with kept(global_generators()):  # an env that draws from them still has its own state
            meddler.reset(seed=1)
            meddler.step(meddler.plain_actions())
    world.step(world.plain_actions())
    return [world.columns[name].tobytes() for name in ("next_obs", "reward", "terminated")]
