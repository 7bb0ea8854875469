"""What agents are built from. All of it keeps the tracing rules."""

from rltrack.nn.config import (
    Activation,
    ArchitectureConfig,
    DecayRate,
    Initialization,
    NetworkConfig,
    Sizes,
)
from rltrack.nn.encoders import CNN, Encoder, Flat
from rltrack.nn.functions import advantages, huber, masked, pick
from rltrack.nn.layers import Dropout, linear
from rltrack.nn.networks import Network
from rltrack.nn.optimizer import Optimizer
from rltrack.nn.policies import Categorical, Gaussian, MultiCategorical, StochasticActor
from rltrack.nn.recurrent import Recurrent
from rltrack.nn.state_dependent import StateDependentActor, StateDependentConfig
from rltrack.nn.targets import Every, Target

__all__ = [
    "CNN",
    "Activation",
    "ArchitectureConfig",
    "Categorical",
    "DecayRate",
    "Dropout",
    "Encoder",
    "Every",
    "Flat",
    "Gaussian",
    "Initialization",
    "MultiCategorical",
    "Network",
    "NetworkConfig",
    "Optimizer",
    "Recurrent",
    "Sizes",
    "StateDependentActor",
    "StateDependentConfig",
    "StochasticActor",
    "Target",
    "advantages",
    "huber",
    "linear",
    "masked",
    "pick",
]
