import logging
from collections.abc import Mapping

import torch
from torch import Tensor

from rltrack import Agent, Callback, Options, Run, option, saves
from rltrack.nn import Optimizer


@saves("n_details", "has_found")
class Gradients(Callback):
    """Logs the norm of each optimizer's latest gradient, and now and then each parameter's."""

    class Config(Options):
        details: int = option(10, "Times per run to log each parameter's gradient", ge=0)
        histograms: bool = option(
            True, "Log a histogram of each parameter's gradient with its norm"
        )
        weights: bool = option(False, "Log the same details of the weights")

    config: Config

    def on_start(self, run: Run) -> None:
        self.n_details, self.has_found = 0, False
        for optimizer in _optimizers(run.agent).values():
            optimizer.keep_gradients()

    def on_interval(self, run: Run) -> None:
        groups = _latest_gradients(run.agent)
        self.has_found |= bool(groups)
        run.log({f"gradients/{name}": _norm(*group.values()) for name, group in groups.items()})
        if (due := run.step * self.config.details // self.task.horizon) != self.n_details:
            self.n_details = due
            for name, group in groups.items():
                self._log_each(run, f"gradients/{name}", group)
            if self.config.weights:
                learned = {k: v for k, v in run.agent.named_parameters() if v.requires_grad}
                self._log_each(run, "weights", learned)

    def on_end(self, run: Run) -> None:
        if not self.has_found:
            logging.getLogger("rltrack").warning(
                "Warning: the gradients callback found none in seed %d. The agent must make an "
                "update, and use rltrack.nn.Optimizer or leave `grad` on its parameters.",
                run.seed,
            )

    def _log_each(self, run: Run, prefix: str, tensors: Mapping[str, Tensor]) -> None:
        run.log({f"{prefix}/{name}": _norm(tensor) for name, tensor in tensors.items()})
        for name, tensor in tensors.items() if self.config.histograms else ():
            run.log_histogram(f"{prefix}/{name}", tensor)


def _optimizers(agent: Agent) -> dict[str, Optimizer]:
    return {name: module for name, module in agent.named_modules() if isinstance(module, Optimizer)}


def _latest_gradients(agent: Agent) -> dict[str, dict[str, Tensor]]:
    """By optimizer and by parameter. What `backward` has left on the parameters is under `grad`."""
    names = {weight: name for name, weight in agent.named_parameters()}
    groups = {
        name: {
            names[weight]: one for weight, one in optimizer.gradients().items() if weight in names
        }
        for name, optimizer in _optimizers(agent).items()
    }
    groups["grad"] = {
        name: weight.grad for weight, name in names.items() if weight.grad is not None
    }
    return {name: group for name, group in groups.items() if group}


def _norm(*tensors: Tensor) -> float:
    return float(torch.stack([tensor.detach().norm() for tensor in tensors]).norm())
