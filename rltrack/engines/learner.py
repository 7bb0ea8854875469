"""A member's agent in an engine: the calls that the loop makes on it, and their metrics."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from math import isfinite
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from rltrack.core.agent import Agent, Batch, random_of_update
from rltrack.core.saving import saves
from rltrack.engines.devices import fork_rngs, get_rngs, move, set_rngs
from rltrack.nn.encoders import Encoder
from rltrack.redaction import holds_secret

Method: TypeAlias = Literal["act", "explore", "prepare", "update", "delayed_update"]
Tensors: TypeAlias = dict[str, Tensor]

CLOCK = "_clock"
"""The input of an update that holds the seed's steps and episodes."""

_KEYWORDS = {"action_mask": "mask", "memory": "memory"}
_LOSS = re.compile(r"loss(es)?(/.*)?|.*[\W_]loss", re.IGNORECASE)


class Adjustments:
    """The options and modes of an agent that have changed since it was made, for its checkpoint."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._first = {"options": self._options(), "flags": self._flags()}

    def state_dict(self) -> dict[str, dict[str, Any]]:
        now = {"options": self._options(), "flags": self._flags()}
        return {
            kind: {name: value for name, value in now[kind].items() if value != first.get(name)}
            for kind, first in self._first.items()
        }

    def load_state_dict(self, state: dict[str, dict[str, Any]]) -> None:
        agent = self._agent
        options, flags = (first | state[kind] for kind, first in self._first.items())
        if options != self._options():
            agent.config = agent.config.model_copy(update=options)
        for name, module in agent.named_modules():
            module.training = flags.get(name, module.training)
        for name, weight in agent.named_parameters():
            weight.requires_grad = flags.get(name, weight.requires_grad)

    def _options(self) -> dict[str, Any]:
        plain = (bool, int, float, str, tuple, type(None))
        options = {name: value for name, value in self._agent.config if isinstance(value, plain)}
        return {name: value for name, value in options.items() if not holds_secret(str(value))}

    def _flags(self) -> dict[str, bool]:
        modes = {name: module.training for name, module in self._agent.named_modules()}
        return modes | {name: one.requires_grad for name, one in self._agent.named_parameters()}


@saves("tallies", "gaps", "torch_rngs", "adjustments")
class Learner:
    """Runs an agent's methods on named tensors, and sums their metrics without leaving the device.

    A tally is a float64 tensor: the number of updates, the step at which a loss first was not
    finite (or -1), then the sum of each metric's finite values. Its `gaps` count the others.
    """

    def __init__(self, agent: Agent, device: torch.device, wants_priority: bool = False) -> None:
        self.agent = move(agent, device)
        self.device = device
        self.wants_priority = wants_priority
        self.tallies: dict[tuple[str, ...], Tensor] = {}
        self.gaps: dict[tuple[str, ...], Tensor] = {}
        self.torch_rngs = get_rngs(device)
        self.adjustments = Adjustments(agent)
        # A traceable agent vouches for its own code, not for that of an encoder that it is given.
        has_encoder = any(isinstance(module, Encoder) for module in agent.modules())
        self.may_draw_from_torch = has_encoder or not agent.traceable

    def run(self, method: Method, inputs: Tensors) -> Tensors:
        if method in ("update", "delayed_update"):
            return self._update(method, dict(inputs))
        with torch.no_grad():
            if method == "act":
                return choose(self.agent, inputs)
            if method == "explore":
                more = {word: inputs[name] for name, word in _KEYWORDS.items() if name in inputs}
                return self.agent.explore(inputs["obs"], **more)
            return self.agent.prepare(Batch(**inputs))

    def run_with_own_rng(self, method: Method, inputs: Tensors) -> Tensors:
        """As `run`, for agents that may draw from torch's global generators."""
        set_rngs(self.torch_rngs, self.device)
        outputs = self.run(method, inputs)
        self.torch_rngs = get_rngs(self.device)
        return outputs

    def tally(self, names: tuple[str, ...]) -> tuple[Tensor, Tensor]:
        """Return the running sums of these metrics, and their counts of non-finite values."""
        zeros = [0] * len(names)
        for held, start in ((self.tallies, [0, -1, *zeros]), (self.gaps, zeros)):
            # One from a checkpoint may have been made on another device.
            value = held.get(names, start)
            held[names] = torch.as_tensor(value, dtype=torch.float64, device=self.device)
        return self.tallies[names], self.gaps[names]

    def take_metrics(self) -> dict[str, float]:
        """The mean of each metric's finite values since this was last called."""
        means: dict[str, float] = {}
        for names in self.tallies:
            tally, gaps = self.tally(names)
            count, _, *sums = tally.tolist()
            for name, total, missing in zip(names, sums, gaps.tolist(), strict=True):
                if count > missing:
                    means[name] = total / (count - missing)
            tally[0] = tally[2:] = gaps[:] = 0
        return means

    def not_finite(self) -> list[str]:
        """Return the metrics with non-finite values since `take_metrics`, most frequent first."""
        counts = {
            name: count
            for names, gaps in self.gaps.items()
            for name, count in zip(names, gaps.tolist(), strict=True)
            if count
        }
        return sorted(counts, key=lambda name: -counts[name])

    def diverged_at(self) -> int | None:
        steps = [int(tally[1]) for tally in self.tallies.values()]
        return min((step for step in steps if step >= 0), default=None)

    def diverged_value(self) -> str | None:
        """Name the loss, or else the weight, that is not finite. Other metrics do not count."""
        if self.diverged_at() is not None:
            return next(filter(_LOSS.fullmatch, self.not_finite()), "a loss")
        for name, weight in self.agent.named_parameters():
            # A sum is much quicker to check, though it may also overflow.
            values = weight.detach()
            if weight.requires_grad and not (isfinite(values.sum()) or values.isfinite().all()):
                return f"the weight {name}"
        return None

    def tensors(self) -> Tensors:
        """Every tensor of its state, once, under a name that is the same in every learner."""
        named = {f"tally {names}": tally for names, tally in self.tallies.items()}
        named |= {f"gaps {names}": gaps for names, gaps in self.gaps.items()}
        for path, module in self.agent.named_modules():
            attributes = {**vars(module), **module._parameters, **module._buffers}
            named |= {f"{path}.{k}": v for k, v in attributes.items() if isinstance(v, Tensor)}
        first_names = {id(tensor): name for name, tensor in reversed(named.items())}
        return {name: tensor for name, tensor in named.items() if first_names[id(tensor)] == name}

    def undoing(self) -> ExitStack:
        """Return a context that, on exit, undoes what traceable methods have done since now."""
        undo, generator = ExitStack(), self.agent.random.generator.bit_generator
        undo.enter_context(fork_rngs(self.device))
        undo.callback(setattr, generator, "state", generator.state)
        for name in ("tallies", "gaps", "torch_rngs"):
            undo.callback(setattr, self, name, getattr(self, name).copy())
        for module in self.agent.modules():  # an error may come between an eval() and its train()
            undo.callback(setattr, module, "training", module.training)
        for tensor in self.tensors().values():
            undo.callback(_put_back, tensor.detach(), tensor.detach().clone())
        return undo

    def _update(self, method: Method, inputs: Tensors) -> Tensors:
        clock = inputs.pop(CLOCK)
        self.agent.clock.counts.copy_(clock)
        token = random_of_update.set(self.agent.random)
        try:
            update = getattr(self.agent, method)(Batch(**inputs))
        finally:
            random_of_update.reset(token)
        if update.metrics:
            self._add_to_tally(update.metrics, clock[:1])
        if not (self.wants_priority and method == "update"):
            return {}
        if update.priority is None:
            raise TypeError(
                f"The buffer needs priorities, but {type(self.agent).__name__}.update gave none. "
                "Return Update(..., priority=error.abs()), or use another buffer."
            )
        return {"priority": update.priority.detach()}

    @torch.no_grad()
    def _add_to_tally(self, metrics: Mapping[str, Tensor | float], step: Tensor) -> None:
        tally, gaps = self.tally(tuple(metrics))
        given = (torch.as_tensor(value, device=self.device) for value in metrics.values())
        values = torch.stack([value.reshape(()).double() for value in given])
        is_finite, diverged_at = values.isfinite(), tally[1:2]
        for index, name in enumerate(metrics):
            if _LOSS.fullmatch(name):
                diverges = (diverged_at < 0) & ~is_finite[index]
                diverged_at = torch.where(diverges, step.double(), diverged_at)
        sums = tally[2:] + torch.where(is_finite, values, 0.0)
        tally.copy_(torch.cat([tally[:1] + 1, diverged_at, sums]))
        gaps.add_(~is_finite)


def choose(agent: Agent, inputs: Tensors) -> Tensors:
    """The policy's `action`, and its `next_memory` if it is given a `memory`."""
    masks = [inputs["action_mask"]] if "action_mask" in inputs else []
    if "memory" not in inputs:
        return {"action": agent.act(inputs["obs"], *masks)}
    action, memory = agent.act_with_memory(inputs["obs"], inputs["memory"], *masks)
    return {"action": action, "next_memory": memory}


def _put_back(tensor: Tensor, saved: Tensor) -> None:
    if not tensor.equal(saved):  # an expanded tensor cannot be written
        tensor.copy_(saved)
