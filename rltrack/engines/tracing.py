"""Recording one member's method, and holding it to the tracing rules."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from rltrack.engines import torch_internals
from rltrack.engines.inventory import changes, inventory
from rltrack.engines.learner import Learner, Method, Tensors
from rltrack.engines.tape import Tape, TracingError, record
from rltrack.plugin.randomness import Distribution


@dataclass
class Trace:
    """A method as a function of (*state, *inputs, *draws, options). It changes state in place."""

    title: str
    tape: Tape
    call: Callable[..., list[Tensor]]
    """Runs the method again on `arguments`, for another recorder."""
    arguments: list[Tensor]
    state: list[str]
    changed: list[int]
    """Places in `state`."""
    tallies: list[tuple[str, ...]]
    inputs: Tensors
    draws: list[tuple[Distribution, Tensor]]
    options: list[str]
    """The names of the float options, which are the last argument."""
    outputs: Tensors


def trace(original: Learner, method: Method, inputs: Tensors) -> Trace:
    """Trace on a copy of the learner. Float options become an input, not constants of the tape."""
    _refuse_stock_optimizers(original.agent)
    learner = original.clone()
    inputs = {
        name: one.clone(memory_format=torch.contiguous_format) for name, one in inputs.items()
    }
    draws = _rehearse(learner, method, inputs)
    agent, state = learner.agent, learner.tensors()
    config = agent.config
    floats = {name: value for name, value in config if isinstance(value, float)}
    options = torch.tensor(list(floats.values()), device=learner.device)
    outputs: Tensors = {}

    def call(*_: Tensor) -> list[Tensor]:
        # The arguments are the very tensors that the learner holds, so it needs none passed on.
        queue = iter(draws)
        agent.random.draw = lambda *_: next(queue)[1]  # type: ignore[method-assign]
        agent.config = config.model_copy(update=dict(zip(floats, options, strict=True)))
        outputs.update(learner.run(method, inputs))
        return list(outputs.values())

    before = {name: _fingerprint(tensor) for name, tensor in state.items()}
    rest = [*inputs.values(), *(values for _, values in draws), options]
    tape = record(call, [*state.values(), *rest])

    views = dict(zip(state, tape.arguments, strict=False))
    used = [name for name, view in views.items() if view.block in tape.blocks]
    return Trace(
        title=f"{type(agent).__name__}.{method}",
        tape=replace(
            tape, arguments=[*(views[name] for name in used), *tape.arguments[len(state) :]]
        ),
        call=call,
        arguments=[*(state[name] for name in used), *rest],
        state=used,
        changed=[i for i, name in enumerate(used) if _fingerprint(state[name]) != before[name]],
        tallies=list(learner.tallies),
        inputs=inputs,
        draws=draws,
        options=list(floats),
        outputs=outputs,
    )


def _fingerprint(tensor: Tensor) -> tuple[int, bytes]:
    # torch counts no change through `.data`, or to batch norm's statistics.
    return torch_internals.times_changed(tensor), tensor.numpy(force=True).tobytes()


def _rehearse(
    learner: Learner, method: Method, inputs: Tensors
) -> list[tuple[Distribution, Tensor]]:
    """Run the method once, to learn what it draws and to catch state that a graph would freeze."""
    draws = []
    draw = learner.agent.random.draw

    def note_draw(distribution: Distribution, shape: tuple[int, ...]) -> Tensor:
        draws.append((distribution, draw(distribution, shape)))
        return draws[-1][1]

    learner.agent.random.draw = note_draw  # type: ignore[method-assign]
    traced = list(learner.tensors().values())
    before = inventory(learner.agent, leave_out=traced)
    with torch.random.fork_rng(devices=[]):
        learner.run(method, inputs)
    if frozen := next(iter(changes(before, inventory(learner.agent, leave_out=traced))), None):
        raise TracingError(
            f"it changes `{frozen}`. Keep such state in a tensor attribute, updated in place"
        )
    return draws


def _refuse_stock_optimizers(agent: nn.Module) -> None:
    for module in agent.modules():
        if any(isinstance(value, torch.optim.Optimizer) for value in vars(module).values()):
            raise TracingError("it uses torch.optim. Optimize with rltrack.nn.Optimizer")
