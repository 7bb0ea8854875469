"""An agent's source of random numbers, the same on every engine and device."""

from contextvars import ContextVar
from typing import Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

Distribution: TypeAlias = Literal["normal", "uniform"]


class Random:
    """Draws from the seed's own generator. In a compiled graph each draw is an input."""

    def __init__(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed)
        self.device = torch.device("cpu")

    def normal(self, *shape: int) -> Tensor:
        """Samples of N(0, 1)."""
        return self.draw("normal", shape)

    def uniform(self, *shape: int) -> Tensor:
        """Samples of U[0, 1)."""
        return self.draw("uniform", shape)

    def categorical(self, logits: Tensor) -> Tensor:
        """An index along the last axis, by the Gumbel-max trick."""
        return (logits - (-self.uniform(*logits.shape).log()).log()).argmax(-1)

    def draw(self, distribution: Distribution, shape: tuple[int, ...]) -> Tensor:
        values = np.empty(shape, np.float32)
        self.fill(distribution, values)
        return torch.from_numpy(values).to(self.device)

    def fill(self, distribution: Distribution, values: np.ndarray) -> None:
        if distribution == "normal":
            self.generator.standard_normal(dtype=np.float32, out=values)
        else:
            self.generator.random(dtype=np.float32, out=values)


random_of_update: ContextVar[Random | None] = ContextVar("random_of_update", default=None)
"""That of the agent which is updating, for its dropout. None while it acts."""
