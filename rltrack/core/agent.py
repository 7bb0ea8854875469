"""The base class of agents, their random numbers, and what goes in and out of their updates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from rltrack.core.noise import Noise
from rltrack.core.options import AgentConfig, OnPolicyConfig
from rltrack.core.task import ActionKind, Task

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


class Batch:
    """Transitions, a row each. Extras of `explore`, the noise and `prepare` are attributes."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    """The discounted sum of the rewards between `obs` and `next_obs`."""
    next_obs: Tensor
    discount: Tensor
    """What to multiply the value of `next_obs` by: a power of γ, or zero after termination."""
    weight: Tensor
    """Each row's importance weight in the loss."""

    def __init__(self, **columns: Tensor) -> None:
        vars(self).update(columns)

    def __getattr__(self, name: str) -> Tensor:
        raise AttributeError(f"the batch has no {name!r}, only {', '.join(vars(self))}")

    def __contains__(self, name: str) -> bool:
        return name in vars(self)


@dataclass
class Update:
    """What an update reports: scalars to log, and each row's error for prioritized replay."""

    metrics: Mapping[str, Tensor | float] = field(default_factory=dict)
    priority: Tensor | None = None


class Clock(nn.Module):
    """How far the seed had come at its latest update, as tensors that a graph can read."""

    counts: Tensor
    horizon: Tensor

    def __init__(self, horizon: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(2, dtype=torch.int64), persistent=False)
        self.register_buffer("horizon", torch.tensor(float(horizon)), persistent=False)

    @property
    def steps(self) -> Tensor:
        return self.counts[0]

    @property
    def episodes(self) -> Tensor:
        return self.counts[1]

    @property
    def progress(self) -> Tensor:
        """From 0 at the first step to 1 at the horizon."""
        return (self.steps / self.horizon).clamp(max=1)


class Agent(nn.Module, ABC):
    """A learning algorithm, written for one seed. Everything it holds is checkpointed.

    Its `Config` derives from `OffPolicyConfig` or `OnPolicyConfig`, which decides its buffers.
    """

    Config: ClassVar[type[AgentConfig]]
    actions: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous")
    default_noise: ClassVar[str] = "none"
    traceable: ClassVar[bool] = False
    """Whether it keeps the tracing rules in docs/how-to/plugins.md, and so can be compiled."""
    uses_masks: ClassVar[bool] = False
    """Whether `act` and `explore` take a second argument, `mask`, where the env has masks."""
    uses_branches: ClassVar[bool] = False
    """Whether it chooses in each of `task.action_branches`, not among their combinations."""
    is_baseline: ClassVar[bool] = False
    """Whether it learns nothing. See `Baseline`."""

    config: Any
    update_delay: int | None = None
    """If set, `delayed_update` follows every this-many-th `update`."""
    memory_per_stream: int = 0
    """If set, the core keeps so many numbers for each stream, zeroed as its episode starts. It
    plays with `act_with_memory`, and gives `explore` a `memory`, which gives a `next_memory`."""

    def __init__(self, config: AgentConfig, task: Task) -> None:
        super().__init__()
        self.config = config
        self.task = task
        self.clock = Clock(task.horizon)
        self.random = Random(seed=int(torch.randint(2**62, ())))

    @abstractmethod
    def act(self, obs: Tensor) -> Tensor:
        """The best known action for each row of `obs`. This is the policy that is evaluated."""

    def act_with_memory(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """As `act`, with the memory for the next step. With `uses_masks`, a `mask` may follow."""
        return self.act(obs), memory

    def explore(self, obs: Tensor, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """The `action` to train with, before noise, and any extras that `update` will need."""
        return {"action": self.act(obs, *args, **kwargs)}

    def prepare(self, rollout: Batch) -> dict[str, Tensor]:
        """Columns to add to a rollout before it is dealt into batches, such as advantages.

        Rows run through each stream in time order. `episode_end` marks every row whose successor
        is not the next row.
        """
        return {}

    @abstractmethod
    def update(self, batch: Batch) -> Update:
        """Learn from one batch."""

    def delayed_update(self, batch: Batch) -> Update:
        """The rarer part of learning, such as TD3's actor. It gets the batch that `update` had."""
        return Update()

    @classmethod
    def is_on_policy(cls) -> bool:
        return issubclass(cls.Config, OnPolicyConfig)

    @classmethod
    def accepts_noise(cls, noise: type[Noise]) -> bool:
        """Whether learning stays sound when `noise` changes the actions."""
        return not (cls.is_on_policy() and noise.changes_actions)
