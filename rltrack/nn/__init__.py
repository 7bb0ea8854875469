"""What agents are built from. All of it keeps the tracing rules."""

from rltrack.nn.config import Activation, Initialization, NetworkConfig, Sizes
from rltrack.nn.functions import advantages, huber, pick
from rltrack.nn.networks import Network, linear
from rltrack.nn.optimizer import Optimizer
from rltrack.nn.policies import Categorical, Gaussian, StochasticActor
from rltrack.nn.targets import Every, Target

__all__ = [
    "Activation",
    "Categorical",
    "Every",
    "Gaussian",
    "Initialization",
    "Network",
    "NetworkConfig",
    "Optimizer",
    "Sizes",
    "StochasticActor",
    "Target",
    "advantages",
    "huber",
    "linear",
    "pick",
]
