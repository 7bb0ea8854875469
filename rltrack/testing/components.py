"""Checks of callbacks and encoders, and that an agent learns and would run on a GPU."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rltrack.core.callback import Callback
from rltrack.core.task import ActionKind, Arrays
from rltrack.engines.engine import Engine, to_tensors
from rltrack.engines.learner import Learner, Method
from rltrack.errors import suggest
from rltrack.nn.encoders import new_encoder
from rltrack.testing.envs import Recall
from rltrack.testing.subject import Subject, require, train
from rltrack.training.member import Member
from rltrack.training.plan import Plan

_MOMENTS = [name for name in dir(Callback) if name.startswith("on_")]


def check_callback_shapes(subject: Subject, actions: ActionKind) -> None:
    """It gets through a run with a replay buffer, and one with rollouts."""
    for name in dir(subject.component):
        is_method = callable(getattr(subject.component, name))
        require(
            name in _MOMENTS or not (name.startswith("on_") and is_method),
            f"Nothing calls {name}. {suggest(name, _MOMENTS)}",
        )
    for one in (subject, replace(subject, gets_rollouts=True)):
        with one.run(one.brief_config(actions)) as run:
            [member] = run.members
            callback = subject.within(member)
            interval = callback.interval
            require(
                interval is None or (isinstance(interval, int) and interval >= 0),
                f"Its `interval` should be None or a number of steps, not {interval!r}.",
            )
            train(run)
            callback.on_end(member)


_ROWS = 7


def check_encoder_shapes(subject: Subject, actions: ActionKind) -> None:
    """It takes a batch of any size, and treats each row by itself."""
    plan = Plan(subject.brief_config(actions))
    encoder = new_encoder(plan.task, plan.agent_options)
    assert encoder is not None
    obs = torch.rand(_ROWS, *plan.task.obs_shape)
    obs = (obs * 255).byte() if plan.task.obs_is_image else obs
    with torch.no_grad():
        together, again, alone = encoder(obs), encoder(obs), encoder(obs[:1])
    for rows, features in ((_ROWS, together), (1, alone)):
        shape, wanted = tuple(features.shape), (rows, encoder.n_out)
        require(shape == wanted, f"It gave features of shape {shape}, not {wanted}.")
    require(together.isfinite().all(), "It gave features that are not finite.")
    require(
        together.equal(again),
        "It gave two results for one batch outside an update. Draw only if self.training.",
    )
    require(
        torch.allclose(together[:1], alone, rtol=1e-3, atol=1e-4),
        "A row's features depend on the other rows of its batch. The first axis holds the rows: "
        "torch's attention and recurrent layers need batch_first=True.",
    )
    with subject.run(plan.config) as run:
        train(run)


_PASS_MARK = 0.9
_PASSES_IN_A_ROW = 2
_PLACES = 16  # so many that an untrained network does not get them right by luck
_SCHEDULE = {"eval": {"every": 250, "episodes": 100}, "env.kwargs.obs_size": _PLACES}


def check_learning(subject: Subject, actions: ActionKind) -> None:
    """Its evaluated policy solves a task with a delayed reward. Stops as soon as it does."""
    pace = {"env.n_envs": 4} if subject.is_on_policy else {"agent.learning_starts": 250}
    own = {**subject.settings, "steps": subject.learning_steps}
    with subject.run(subject.config(Recall, actions, _SCHEDULE, pace, own)) as run:
        [member] = run.members
        train(run, until=lambda: _has_learned(member))
        last = member.evaluations[-1][1]
        require(
            _has_learned(member),
            f"It did not learn a two-step task in {member.step:,} steps: it scored {last:.2f}, and "
            f"must score {_PASS_MARK} in {_PASSES_IN_A_ROW} evaluations in a row. Evaluation calls "
            "`act` on a new agent with the trained one's state_dict(). If it is only slow, give "
            "it more steps or other options.",
        )


def _has_learned(member: Member) -> bool:
    latest = member.evaluations[-_PASSES_IN_A_ROW:]
    return sum(score >= _PASS_MARK for _, score in latest) == _PASSES_IN_A_ROW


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
            calls[method] = deepcopy(dict(inputs[0]))
        return call(method, inputs)

    engine.call = note  # type: ignore[method-assign]
    return calls


class _OneDevice(TorchFunctionMode):
    """A mode that refuses mixed devices as a GPU would. The meta device alone accepts them."""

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
