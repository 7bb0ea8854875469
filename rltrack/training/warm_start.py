"""Starting a run from another's weights."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from pydantic_core import to_jsonable_python

from rltrack.config.resolve import preset_for
from rltrack.config.schema import RunConfig
from rltrack.config.settings import Setting, from_values, latest
from rltrack.config.variables import has_reference
from rltrack.core.agent import Agent
from rltrack.core.options import Options
from rltrack.engines.devices import process_set_up
from rltrack.envs.normalization import Normalizer
from rltrack.errors import InputError
from rltrack.policies.policy import read_snapshot
from rltrack.storage.home import Home
from rltrack.storage.labels import counted
from rltrack.storage.record import RunRecord
from rltrack.training.plan import Plan


def with_given_options(
    plan: Plan, settings: Sequence[Setting], searched: Iterable[str] = ()
) -> RunConfig:
    """The plan's config, with `init_keeps` filled in."""
    config, listing = plan.config, latest(settings, "init_keeps")
    if not config.init or (listing and listing.layer != "file"):
        return config
    usual = {name: [field.default] for name, field in plan.agent.Config.model_fields.items()}
    preset = preset_for(settings)
    given = {key.split(".")[1] for key in searched if key.startswith("agent.")}
    for setting in [*(preset.settings() if preset else ()), *settings]:
        if setting.path[0] != "agent" or (name := setting.path[1]) not in usual:
            continue
        if setting.layer == "preset":
            usual[name].append(setting.value)
        # A file that rltrack wrote spells out every default, which is not to give them.
        elif not (listing and setting.layer == "file" and _is_among(setting.value, usual[name])):
            given.add(name)
    return config.model_copy(update={"init_keeps": sorted(given.union(config.init_keeps))})


def tensors_set_by_given_options(plan: Plan, theirs: Mapping[str, Any]) -> list[str]:
    """Those that change with the options and not with the seed, like a starting temperature.

    Building the agent with other values finds them, so that no agent has to declare them.
    """
    ours = plan.agent_options
    others = {
        name: _another(value, theirs.get(name, value))
        for name, value in ours
        if name in plan.config.init_keeps
    }
    if not others:
        return []
    before, after = (_fixed_tensors(plan, one) for one in (ours, ours.model_copy(update=others)))
    return [
        key
        for key, tensor in before.items()
        if key in after and tensor.shape == after[key].shape and not tensor.equal(after[key])
    ]


def _is_among(value: Any, others: list[Any]) -> bool:
    return to_jsonable_python(value, fallback=str) in to_jsonable_python(others, fallback=str)


def _another(ours: Any, theirs: Any) -> Any:
    """A value that the agent will take too: the other run's, or else one close by."""
    if isinstance(ours, tuple) and isinstance(theirs, list):  # as it is stored
        theirs = tuple(theirs)
    is_alike = type(theirs) is type(ours) or None in (ours, theirs)
    if is_alike and theirs != ours and not has_reference(theirs):
        return theirs
    return (0.999 * ours or 0.001) if isinstance(ours, float) else ours


def _fixed_tensors(plan: Plan, options: Options) -> dict[str, torch.Tensor]:
    """The tensors that a new agent has whatever its seed."""
    states = []
    with process_set_up(torch.device("cpu")):
        for seed in (0, 1):
            torch.default_generator.manual_seed(seed)
            states.append(plan.agent(options, plan.task).state_dict())  # type: ignore[arg-type]
    return {
        key: value
        for key, value in states[0].items()
        if torch.is_tensor(value) and value.equal(states[1][key])
    }


BEST = "checkpoints/best.pt"
_BOUND_TO_WEIGHTS = ("env.normalize_obs", "env.normalize_reward", "agent.layer_norm")


def shaped_like_init(settings: Sequence[Setting], home: Home) -> list[Setting]:
    """So that the fallback preset does not bar the weights of a run that was trained without it."""
    init = latest(settings, "init")
    with suppress(InputError):  # the checks say what is wrong
        if init and init.value and (preset := preset_for(settings)) and preset.fallback:
            params = RunRecord.named(home, str(init.value)).info.params
            keys = [one.key for one in preset.settings() if one.key in _BOUND_TO_WEIGHTS]
            theirs = {key: params.get(key, False) for key in keys}
            return [*from_values(theirs, init.origin, "preset"), *settings]
    return list(settings)


def check_warm_start(plan: Plan, home: Home) -> None:
    if plan.config.init:
        seed = plan.config.seeds[0]
        normalizer = Normalizer(plan.config.env, plan.task, plan.agent_options.gamma)
        with process_set_up(torch.device("cpu")):
            warm_start(plan, plan.new_agent(seed), normalizer, home, seed)


def warm_start(
    plan: Plan, agent: Agent, normalizer: Normalizer, home: Home, seed: int
) -> list[str]:
    """Take the best weights of the same seed of `init`, or else those of its best seed.

    Returns the names of the tensors that stay as the given options have set them.
    """
    name = str(plan.config.init)
    seeds = counted(RunRecord.named(home, name).seeds())
    runs = [run for run in seeds if (run.folder / BEST).exists()]
    if not runs:
        raise InputError(f"{name!r} has no checkpoint to start from yet.")
    same = [run for run in runs if run.seed == seed]
    source = max(same or runs, key=lambda run: run.summary.best_evaluation or 0)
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
