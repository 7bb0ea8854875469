"""The options that an agent shares with its buffer: when to learn, and from how much."""

from typing import Literal

from rltrack.plugin.options import Options, option


class AgentConfig(Options):
    gamma: float = option(0.99, "Discount factor", ge=0, le=1, search="log1m(0.95, 0.999)")


class OffPolicyConfig(AgentConfig):
    """Base for the Config of an agent that learns from a replay buffer."""

    batch_size: int = option(
        64, "Transitions in each update", gt=0, search="choice(32, 64, 128, 256)"
    )
    learning_starts: int = option(1000, "Steps of random actions before the first update", ge=0)
    train_freq: int = option(1, "Steps (over all streams) or episodes between bursts", gt=0)
    train_freq_unit: Literal["steps", "episodes"] = option("steps", "What `train_freq` counts")
    gradient_steps: int = option(1, "Updates in each burst", gt=0)


class OnPolicyConfig(AgentConfig):
    """Base for the Config of an agent that learns from its latest rollout."""

    n_steps: int = option(128, "Steps of each stream in a rollout", gt=0)
    n_epochs: int = option(1, "Passes over each rollout", gt=0)
    batch_size: int | None = option(None, "Transitions in each update; null takes them all", gt=0)

    def rows_in_sequence(self) -> int:
        """How many consecutive rows of the rollout stay together in a batch."""
        return 1
