"""The options of networks and their optimizers, to mix into an agent's Config."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from rltrack.core.options import EncoderChoice, Options, option

Activation: TypeAlias = Literal["relu", "leaky_relu", "elu", "tanh", "sigmoid"]
Initialization: TypeAlias = Literal[
    "torch", "xavier_uniform", "xavier_normal", "orthogonal", "uniform", "normal"
]
UpdateRule: TypeAlias = Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"]
Sizes: TypeAlias = tuple[Annotated[int, Field(gt=0, le=2**16)], ...]
DecayRate: TypeAlias = Annotated[float, Field(ge=0, lt=1)]


class NetworkConfig(Options):
    """The options that `Network` and `Optimizer` read. Mix it into an agent's `Config`.

    Example:
        class Config(nn.NetworkConfig, rltrack.OffPolicyConfig):
            hidden: nn.Sizes = (256, 256)
    """

    hidden: Sizes = option((64, 64), "Sizes of the hidden layers", min_length=1)
    activation: Activation = option("relu", "Follows each hidden layer")
    init: Initialization = option("torch", "Weight initialization")
    init_scale: float = option(0.1, "Bound of the `uniform` init; deviation of `normal`", gt=0)
    optimizer: UpdateRule = option("adam", "Optimization algorithm")
    eps: float = option(1e-8, "The optimizer's epsilon; sgd has none", gt=0)
    betas: tuple[DecayRate, DecayRate] = option((0.9, 0.999), "Decay rates of adam and adamw")
    alpha: float = option(0.99, "Decay rate of rmsprop", ge=0, lt=1)
    momentum: float = option(0.0, "Momentum of sgd and rmsprop", ge=0, lt=1)
    weight_decay: float = option(0.0, "L2 penalty; decoupled under adamw", ge=0)
    max_grad_norm: float | None = option(None, "Cap on the gradient's norm", gt=0)
    lr_decay: bool = option(False, "Lower the learning rates linearly to zero over the run")

    @model_validator(mode="after")
    def _momentum_applies(self) -> Self:
        if self.momentum and self.optimizer not in ("sgd", "rmsprop"):
            raise ValueError(f"momentum is for sgd and rmsprop, not for {self.optimizer}")
        return self


class ArchitectureConfig(NetworkConfig):
    """A `NetworkConfig` that also lets users choose an encoder, layer norm and dropout.

    Use `NetworkConfig` instead if your agent gives those options a meaning of its own.

    Example:
        class Config(nn.ArchitectureConfig, rltrack.OffPolicyConfig):
            layer_norm: bool = True
    """

    encoder: EncoderChoice | None = option(
        None, "Feature extractor; null is `cnn` for images, else `flat`"
    )
    layer_norm: bool = option(False, "Normalize each hidden layer before its activation")
    dropout: float = option(0.0, "Dropout rate of the hidden layers", ge=0, lt=1)
