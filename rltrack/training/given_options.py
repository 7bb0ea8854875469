"""The options that win over a warm start, and the tensors of an agent that they set."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from pydantic_core import to_jsonable_python

from rltrack.config.resolve import preset_for
from rltrack.config.schema import RunConfig
from rltrack.config.settings import Setting, latest
from rltrack.config.variables import has_reference
from rltrack.engines.devices import process_set_up
from rltrack.plugin.options import Options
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
