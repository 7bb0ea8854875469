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


DEMO_PREFIX = "demo_"
"""Begins the names of the columns that hold a batch's demonstrations."""


class Batch:
    """The transitions that an agent learns from, as tensors with one row each.

    Args:
        **columns: The tensors, by name. Extra columns from `explore`, the noise and `prepare` are
            attributes too.

    Attributes:
        obs: The observation.
        action: The action that was taken.
        reward: The discounted sum of the rewards between `obs` and `next_obs`.
        next_obs: The observation to bootstrap from.
        discount: The factor for the value of `next_obs`: a power of γ, or 0 after termination.
        weight: The row's importance weight in the loss.

    Example:
        batch = rltrack.Batch(reward=torch.ones(2), discount=torch.tensor([0.5, 0.0]))
        target = batch.reward + batch.discount * torch.tensor([4.0, 4.0])
        assert target.tolist() == [3, 1]
    """

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    discount: Tensor
    weight: Tensor

    def __init__(self, **columns: Tensor) -> None:
        vars(self).update(columns)

    def __getattr__(self, name: str) -> Tensor:
        raise AttributeError(f"the batch has no {name!r}, only {', '.join(vars(self))}")

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def demos(self) -> "Batch | None":
        """Return the rows to imitate, which an on-policy agent gets if the run has demonstrations.

        Their `weight` fades as training goes on. See `Agent.imitation_loss`.

        Example:
            def update(self, batch):
                loss = self.policy_loss(batch)
                if demos := batch.demos():
                    loss = loss + self.imitation_loss(demos)
                self.optimizer.minimize(loss)
                return rltrack.Update({"loss/total": loss})
        """
        shown = {
            name.removeprefix(DEMO_PREFIX): column
            for name, column in vars(self).items()
            if name.startswith(DEMO_PREFIX)
        }
        return Batch(**shown) if shown else None


@dataclass
class Update:
    """What an agent's `update` returns.

    Attributes:
        metrics: Scalars to log, by name. They are averaged between logs.
        priority: Each row's absolute error. Prioritized replay needs it.

    Example:
        error = torch.tensor([0.5, -2.0])
        rltrack.Update({"loss/td": error.square().mean()}, priority=error.abs())
    """

    metrics: Mapping[str, Tensor | float] = field(default_factory=dict)
    priority: Tensor | None = None


class Clock(nn.Module):
    """A seed's step and episode counts at its latest update, as tensors that a graph can read."""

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
    """A learning algorithm, written for one seed. Everything on `self` is checkpointed.

    Define `Config`, `act` and `update`. The constructor should only build networks, because rltrack
    calls it several times.

    Attributes:
        Config: Its options, derived from `OffPolicyConfig` or `OnPolicyConfig`.
        actions: The kinds of action that it supports: "discrete", "continuous" or both.
        default_noise: The name of the noise that explores for it. The default is "none".
        traceable: Set it if the agent follows the tracing rules, so that it can be compiled.
        uses_masks: Set it if `act` takes a second argument, `mask`, with the legal actions.
        uses_branches: Set it if it picks one index for each of `task.action_branches`.
        update_delay: If set to n, `delayed_update` follows every n-th `update`.
        memory_per_stream: The size of a recurrent state. rltrack keeps one for each stream, and
            zeroes it when an episode starts.
        config: The values of its options.
        task: The `Task`, with the sizes of observations and actions.
        clock: The tensors `steps`, `episodes` and `progress`, which rises from 0 to 1.
        random: The seed's random numbers: `normal(*shape)`, `uniform(*shape)` and
            `categorical(logits)`.

    Example:
        class TinyQ(rltrack.Agent):
            actions = ("discrete",)
            default_noise = "epsilon"

            class Config(nn.NetworkConfig, rltrack.OffPolicyConfig):
                lr: float = rltrack.option(1e-3, "Learning rate", gt=0)

            def __init__(self, config, task):
                super().__init__(config, task)
                self.q = nn.Network(task, task.action_size, config)
                self.optimizer = nn.Optimizer(self.q.parameters(), config.lr, config, self.clock)

            def act(self, obs):
                return self.q(obs).argmax(-1)

            def update(self, batch):
                goal = batch.reward + batch.discount * self.q(batch.next_obs).amax(-1).detach()
                error = nn.pick(self.q(batch.obs), batch.action) - goal
                loss = (batch.weight * error.square()).mean()
                self.optimizer.minimize(loss)
                return rltrack.Update({"loss/td": loss}, priority=error.abs())
    """

    Config: ClassVar[type[AgentConfig]]
    actions: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous")
    default_noise: ClassVar[str] = "none"
    traceable: ClassVar[bool] = False
    uses_masks: ClassVar[bool] = False
    uses_branches: ClassVar[bool] = False
    is_baseline: ClassVar[bool] = False
    """Whether it learns nothing. See `Baseline`."""

    config: Any
    update_delay: int | None = None
    memory_per_stream: int = 0

    def __init__(self, config: AgentConfig, task: Task) -> None:
        super().__init__()
        self.config = config
        self.task = task
        self.clock = Clock(task.horizon)
        self.random = Random(seed=int(torch.randint(2**62, ())))

    @abstractmethod
    def act(self, obs: Tensor) -> Tensor:
        """Return the best known action for each row. This is the policy that is evaluated.

        Args:
            obs: A batch of observations, of any size.
        """

    def act_with_memory(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actions and the next memory. It replaces `act` if `memory_per_stream` is set.

        Args:
            obs: A batch of observations.
            memory: The recurrent state of each row. With `uses_masks`, a `mask` may follow it.

        Example:
            def act_with_memory(self, obs, memory):
                features, memory = self.recurrent(obs, memory)
                return self.head(features).argmax(-1), memory
        """
        return self.act(obs), memory

    def explore(self, obs: Tensor, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Return the `action` to train with, before noise. By default, it is that of `act`.

        Any other columns that it returns are stored, and reach `update` in the batch.

        Args:
            obs: One observation for each stream.
            *args: Passed on to `act`.
            **kwargs: `mask` if the agent has `uses_masks`, and `memory` if it has
                `memory_per_stream`. An agent with memory must also return `next_memory`.

        Example:
            def explore(self, obs):
                policy = self.actor(obs)
                action = policy.sample(self.random)
                return {"action": action, "log_prob": policy.log_prob(action)}
        """
        return {"action": self.act(obs, *args, **kwargs)}

    def prepare(self, rollout: Batch) -> dict[str, Tensor]:
        """Return columns to add to a rollout before it is split into batches, such as advantages.

        Args:
            rollout: Each stream's rows, in time order. Its column `episode_end` marks the rows that
                the next row does not follow from.

        Example:
            def prepare(self, rollout):
                return {
                    "returns": nn.advantages(
                        rollout.reward, rollout.discount * ~rollout.episode_end
                    )
                }
        """
        return {}

    @abstractmethod
    def update(self, batch: Batch) -> Update:
        """Learn from one batch, and return an `Update`.

        Args:
            batch: The transitions to learn from.
        """

    def delayed_update(self, batch: Batch) -> Update:
        """Do the less frequent part of learning, such as TD3's actor step. See `update_delay`.

        Args:
            batch: The batch that `update` has just had.

        Example:
            def delayed_update(self, batch):
                loss = -self.critic(batch.obs, self.act(batch.obs)).mean()
                self.actor_optimizer.minimize(loss)
                return rltrack.Update({"loss/actor": loss})
        """
        return Update()

    def imitation_loss(self, demos: Batch) -> Tensor:
        """Return the loss that makes the policy act as demonstrated.

        An on-policy agent must define it to take `--demos`. rltrack minimizes it before the first
        step. Add it to the loss in `update` too, with `batch.demos()`, or the agent will forget.

        Args:
            demos: The columns `obs`, `action`, `weight` and `episode_end`, and `action_mask` and
                `memory` if the agent uses them. Before the first step, also those of a rollout and
                of `prepare`, so that a critic can be fitted.

        Example:
            def imitation_loss(self, demos):
                return -(demos.weight * self.actor(demos.obs).log_prob(demos.action)).mean()
        """
        raise NotImplementedError

    @classmethod
    def is_on_policy(cls) -> bool:
        return issubclass(cls.Config, OnPolicyConfig)

    @classmethod
    def accepts_noise(cls, noise: type[Noise]) -> bool:
        """Return whether the agent can train with a noise.

        By default, an on-policy agent refuses noise that changes its actions.

        Args:
            noise: A subclass of `Noise`.

        Example:
            @classmethod
            def accepts_noise(cls, noise):
                return not noise.changes_actions
        """
        return not (cls.is_on_policy() and noise.changes_actions)
