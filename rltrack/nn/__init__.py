"""What agents are built from. All of it keeps the tracing rules."""

from rltrack.nn.config import Activation, ArchitectureConfig, Initialization, NetworkConfig, Sizes
from rltrack.nn.encoder import Encoder
from rltrack.nn.encoders import CNN, Flat
from rltrack.nn.functions import advantages, huber, masked, pick
from rltrack.nn.layers import Dropout, linear
from rltrack.nn.networks import Network
from rltrack.nn.optimizer import Optimizer
from rltrack.nn.policies import Categorical, Gaussian, MultiCategorical, StochasticActor
from rltrack.nn.targets import Every, Target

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
    "MultiCategorical",
    "Network",
    "NetworkConfig",
    "Optimizer",
    "Sizes",
    "StochasticActor",
    "Target",
    "advantages",
    "huber",
    "linear",
    "masked",
    "pick",
]
