"""What agents are built from. All of it keeps the tracing rules."""

from rltrack.nn.config import (
    Activation,
    ArchitectureConfig,
    Initialization,
    NetworkConfig,
    Sizes,
)
from rltrack.nn.config import DecayRate as DecayRate
from rltrack.nn.encoders import CNN, Encoder, Flat
from rltrack.nn.functions import advantages, huber, masked, pick
from rltrack.nn.layers import Dropout, linear
from rltrack.nn.networks import Network, Recurrent
from rltrack.nn.optimizer import Optimizer
from rltrack.nn.policies import Categorical, Gaussian, StochasticActor
from rltrack.nn.policies import MultiCategorical as MultiCategorical
from rltrack.nn.policies import StateDependentActor as StateDependentActor
from rltrack.nn.policies import StateDependentConfig as StateDependentConfig
from rltrack.nn.targets import Every, Target

# What docs/reference/python.md shows. The other names above are only for the built-in agents.
__all__ = [
    "CNN",
    "Activation",
    "ArchitectureConfig",
    "Categorical",
    "Dropout",
    "Encoder",
    "Every",
    "Flat",
    "Gaussian",
    "Initialization",
    "Network",
    "NetworkConfig",
    "Optimizer",
    "Recurrent",
    "Sizes",
    "StochasticActor",
    "Target",
    "advantages",
    "huber",
    "linear",
    "masked",
    "pick",
]
