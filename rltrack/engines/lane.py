"""One seed's place in an engine: its agent, and the calls that the loop makes on it."""

from copy import deepcopy
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from rltrack.plugin.agent import Agent, Batch

Method: TypeAlias = Literal["explore", "prepare", "update", "delayed_update"]
Tensors: TypeAlias = dict[str, Tensor]

CLOCK = "_clock"
"""The input of an update that holds the seed's steps and episodes."""


class Lane:
    """Runs an agent's methods on named tensors, and sums their metrics without leaving the device.

    A tally is a float64 tensor: the number of updates, the step at which a metric first was not
    finite (or -1), then each metric's sum.
    """

    def __init__(self, agent: Agent, device: torch.device, wants_priority: bool = False) -> None:
        self.agent = agent.to(device)
        self.agent.random.device = device
        self.device = device
        self.wants_priority = wants_priority
        self.tallies: dict[tuple[str, ...], Tensor] = {}
        self.torch_rngs = _get_rngs(device)

    def run(self, method: Method, inputs: Tensors) -> Tensors:
        if method in ("update", "delayed_update"):
            return self._update(method, dict(inputs))
        with torch.no_grad():
            if method == "explore":
                return self.agent.explore(inputs["obs"])
            return self.agent.prepare(Batch(**inputs))

    def run_with_own_rng(self, method: Method, inputs: Tensors) -> Tensors:
        """As `run`, for agents that may draw from torch's global generators."""
        torch.set_rng_state(self.torch_rngs[0])
        if self.device.type == "cuda" and len(self.torch_rngs) > 1:
            torch.cuda.set_rng_state(self.torch_rngs[1], self.device)
        outputs = self.run(method, inputs)
        self.torch_rngs = _get_rngs(self.device)
        return outputs

    def tally(self, names: tuple[str, ...]) -> Tensor:
        # One from a checkpoint may have been made on another device.
        tally = self.tallies.get(names, [0, -1, *[0] * len(names)])
        self.tallies[names] = torch.as_tensor(tally, dtype=torch.float64, device=self.device)
        return self.tallies[names]

    def take_metrics(self) -> dict[str, float]:
        """The mean of each metric since this was last called."""
        means: dict[str, float] = {}
        for names, tally in self.tallies.items():
            count, _, *sums = tally.tolist()
            if count:
                means |= {name: total / count for name, total in zip(names, sums, strict=True)}
            tally[0] = tally[2:] = 0
        return means

    def diverged_at(self) -> int | None:
        steps = [int(tally[1]) for tally in self.tallies.values()]
        return min((step for step in steps if step >= 0), default=None)

    def tensors(self) -> Tensors:
        """Every tensor of the seed's state, once, under a name that is the same in every lane."""
        named = {f"tally {names}": tally for names, tally in self.tallies.items()}
        for path, module in self.agent.named_modules():
            attributes = {**vars(module), **module._parameters, **module._buffers}
            named |= {f"{path}.{k}": v for k, v in attributes.items() if isinstance(v, Tensor)}
        first_names = {id(tensor): name for name, tensor in reversed(named.items())}
        return {name: tensor for name, tensor in named.items() if first_names[id(tensor)] == name}

    def clone(self) -> "Lane":
        # A tensor may be a view of all seeds' storage, which deepcopy would copy whole.
        copies: dict[int, Any] = {
            id(tensor): tensor.detach().clone()
            for tensor in self.tensors().values()
            if not isinstance(tensor, nn.Parameter)
        }
        return deepcopy(self, copies)

    def _update(self, method: Method, inputs: Tensors) -> Tensors:
        clock = inputs.pop(CLOCK)
        self.agent.clock.counts.copy_(clock)
        update = getattr(self.agent, method)(Batch(**inputs))
        with torch.no_grad():
            if update.metrics:
                tally = self.tally(tuple(update.metrics))
                values = [
                    torch.as_tensor(value, device=self.device).reshape(()).double()
                    for value in update.metrics.values()
                ]
                sums = tally[2:] + torch.stack(values)
                diverges = (tally[1:2] < 0) & ~sums.isfinite().all()
                diverged_at = torch.where(diverges, clock[:1].double(), tally[1:2])
                tally.copy_(torch.cat([tally[:1] + 1, diverged_at, sums]))
        if not (self.wants_priority and method == "update"):
            return {}
        if update.priority is None:
            raise TypeError(
                f"The buffer needs priorities, but {type(self.agent).__name__}.update gave none. "
                "Return Update(..., priority=error.abs()), or use another buffer."
            )
        return {"priority": update.priority.detach()}


def _get_rngs(device: torch.device) -> list[Tensor]:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return [torch.get_rng_state(), *on_gpu]
