"""Validating options, with errors that name the place, the key and the likely fix."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from rltrack.config.settings import Setting, latest
from rltrack.config.yaml_io import KeyPath
from rltrack.errors import InputError, suggest
from rltrack.redaction import redact

Model = TypeVar("Model", bound=BaseModel)

# Names that users bring from other libraries.
_OTHER_NAMES = {
    "learning_rate": "agent.lr",
    "buffer_size": "buffer.capacity",
    "net_arch": "agent.hidden",
    "vf_coef": "agent.value_coef",
    "n_timesteps": "steps",
    "total_timesteps": "steps",
    "exploration_final_eps": "noise.end",
}


def validate(
    model: type[Model], data: Any, settings: Sequence[Setting], prefix: KeyPath = ()
) -> Model:
    """Validate `data`, the part of `settings` under `prefix`. An error names the setting."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = [_explain(model, problem, settings, prefix) for problem in error.errors()]
        raise InputError("\n".join(dict.fromkeys(problems))) from None


def _explain(
    model: type[BaseModel], problem: Mapping[str, Any], settings: Sequence[Setting], prefix: KeyPath
) -> str:
    inner = tuple(part for part in problem["loc"] if isinstance(part, str))
    key = ".".join((*prefix, *inner))
    complaint = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    match problem["type"]:
        case "extra_forbidden":
            text = f"There is no key {key}. {_suggest_key(model, prefix, inner)}"
        case "missing":
            text = f"{key} is missing a value."
        case "model_type" | "dict_type":
            text = f"{key} should hold keys and values, not {problem['input']!r}."
        case "string_pattern_mismatch":
            described = _owner(model, inner).model_fields[inner[-1]].description
            text = f"{key} should be {described}, not {problem['input']!r}."
        case "too_short":
            text = f"{key} should have at least {problem['ctx']['min_length']} valid item."
        case _ if isinstance(problem["input"], dict):
            text = f"{key}: {complaint}."
        case _:
            complaint = complaint.partition(", unable to")[0].partition(", got a")[0]
            text = f"{key} {complaint}, not {redact(repr(problem['input'])):.80}."
    setting = latest(settings, *prefix, *inner)
    return str(setting.error(text)) if setting else text


def _owner(model: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    """The model that has, or should have, the last key of `path`."""
    for key in path[:-1]:
        annotation = model.model_fields[key].annotation
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            model = annotation
    return model


def _suggest_key(model: type[BaseModel], prefix: KeyPath, path: KeyPath) -> str:
    known, unknown = _owner(model, path).model_fields, path[-1]
    if unknown in ("lr", "learning_rate") and "actor_lr" in known:
        return "This agent has agent.actor_lr and agent.critic_lr."
    if unknown in ("lr", "gamma", "batch_size", "hidden") and "agent" in known:
        return f"Did you mean 'agent.{unknown}'?"
    if unknown in _OTHER_NAMES:
        return f"Did you mean {_OTHER_NAMES[unknown]!r}?"
    if not known:
        return "This component has no options."
    fallback = "`rltrack plugins show NAME` lists a component's options."
    return suggest(unknown, [*known, *(() if prefix or path[1:] else ("name", "tune"))]) or fallback
