"""Starting a run from another's weights."""

from collections.abc import Sequence
from contextlib import suppress

from rltrack.config.resolve import preset_for
from rltrack.config.settings import Setting, from_values, latest
from rltrack.engines.devices import process_set_up
from rltrack.envs.normalization import Normalizer
from rltrack.errors import InputError
from rltrack.plugin.agent import Agent
from rltrack.policies.policy import read_snapshot
from rltrack.store.home import Home
from rltrack.store.labels import counted
from rltrack.store.reader import RunReader
from rltrack.training.given_options import tensors_set_by_given_options
from rltrack.training.plan import Plan

BEST = "checkpoints/best.pt"
_BOUND_TO_WEIGHTS = ("env.normalize_obs", "env.normalize_reward", "agent.layer_norm")


def shaped_like_init(settings: Sequence[Setting], home: Home) -> list[Setting]:
    """So that the fallback preset does not bar the weights of a run that was trained without it."""
    init = latest(settings, "init")
    with suppress(InputError):  # the checks say what is wrong
        if init and init.value and (preset := preset_for(settings)) and preset.fallback:
            params = RunReader.named(home, str(init.value)).info.params
            keys = [one.key for one in preset.settings() if one.key in _BOUND_TO_WEIGHTS]
            theirs = {key: params.get(key, False) for key in keys}
            return [*from_values(theirs, init.origin, "preset"), *settings]
    return list(settings)


def check_warm_start(plan: Plan, home: Home) -> None:
    if plan.config.init:
        seed = plan.config.seeds[0]
        normalizer = Normalizer(plan.config.env, plan.task, plan.agent_options.gamma)
        with process_set_up(plan.device):
            warm_start(plan, plan.new_agent(seed), normalizer, home, seed)


def warm_start(
    plan: Plan, agent: Agent, normalizer: Normalizer, home: Home, seed: int
) -> list[str]:
    """Take the best weights of the same seed of `init`, or else those of its best seed.

    Returns the names of the tensors that stay as the given options have set them.
    """
    name = str(plan.config.init)
    seeds = counted(RunReader.named(home, name).seeds())
    runs = [run for run in seeds if (run.folder / BEST).exists()]
    if not runs:
        raise InputError(f"{name!r} has no checkpoint to start from yet.")
    same = [run for run in runs if run.seed == seed]
    source = max(same or runs, key=lambda run: run.summary["best_evaluation"])
    snapshot = read_snapshot(source.folder / BEST)

    theirs, ours = (
        {key: tuple(getattr(value, "shape", ())) for key, value in weights.items()}
        for weights in (snapshot["weights"], agent.state_dict())
    )
    if theirs != ours:
        key = next(key for key in ours | theirs if ours.get(key) != theirs.get(key))
        raise InputError(
            f"The weights of {name!r} do not fit: {key} is {theirs.get(key, 'absent')} there and "
            f"{ours.get(key, 'absent')} here. Use the same agent, hidden sizes and spaces."
        )
    if ("obs" in snapshot["moments"]) != ("obs" in normalizer.moments()):
        raise InputError(f"env.normalize_obs must be set as it was for {name!r}.")
    fresh, kept = agent.state_dict(), tensors_set_by_given_options(plan, snapshot["agent"])
    agent.load_state_dict(snapshot["weights"] | {key: fresh[key] for key in kept})
    for kind, moments in normalizer.moments().items():
        if saved := snapshot["moments"].get(kind):
            moments.count = saved["count"]
            moments.mean[...], moments.variance[...] = saved["mean"], saved["variance"]
    return kept
