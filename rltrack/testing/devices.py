"""The check that an agent would run on a GPU, made without one on torch's meta device."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rltrack.engines.eager import to_tensors
from rltrack.engines.engine import Engine
from rltrack.engines.learner import Learner, Method
from rltrack.plugin.task import ActionKind, Arrays
from rltrack.testing.subject import Subject, train

_META = torch.device("meta")
_MAY_CROSS = ("__getitem__", "__setitem__", "copy_", "to", "type_as", "view_as", "expand_as")


class LeftOnTheCpuError(Exception):
    pass


def check_device(subject: Subject, actions: ActionKind) -> None:
    """No method mixes the device's tensors with some that stay on the CPU."""
    with subject.run(subject.brief_config(actions)) as run:
        learner = run.members[0].learner
        twin = _on_meta(run.group.plan.new_agent(0), learner.wants_priority)
        calls = _record_calls(run.group.engine)
        train(run)
    for method, arrays in calls.items():
        try:
            with _OneDevice():
                twin.run(method, to_tensors(arrays, _META))
        except (RuntimeError, TypeError) as error:
            # Its tensors hold no values, so the check ends where a method asks for one.
            if "meta" not in str(error).lower():
                raise


def _on_meta(agent: Any, wants_priority: bool) -> Learner:
    before = torch.__future__.get_swap_module_params_on_conversion()
    torch.__future__.set_swap_module_params_on_conversion(True)  # as a move to a GPU keeps them
    try:
        return Learner(agent, _META, wants_priority)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(before)


def _record_calls(engine: Engine) -> dict[Method, Arrays]:
    """Fills with each method's first inputs, as the engine is called."""
    calls: dict[Method, Arrays] = {}
    call = engine.call

    def note(method: Method, inputs: Any) -> Any:
        if method not in calls:
            calls[method] = deepcopy(inputs[0])
        return call(method, inputs)

    engine.call = note  # type: ignore[method-assign]
    return calls


class _OneDevice(TorchFunctionMode):
    """The meta device lets much pass that a GPU refuses."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        tensors = list(_tensors_in([*args, *kwargs.values()]))
        strays = [tuple(one.shape) for one in tensors if one.is_cpu and one.dim()]
        if strays and func.__name__ not in _MAY_CROSS and any(one.is_meta for one in tensors):
            raise LeftOnTheCpuError(
                f"on a GPU, a tensor of the shape {strays[0]} would be on the CPU. Make it with "
                "device=obs.device, or keep it in an attribute of a module"
            )
        return func(*args, **kwargs)


def _tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)
