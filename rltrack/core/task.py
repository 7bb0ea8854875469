"""The description of an env that components are given, and the layout of images."""

from dataclasses import KW_ONLY, dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Arrays: TypeAlias = dict[str, np.ndarray[Any, Any]]
"""Named columns, with a row per stream or per transition."""

ActionKind: TypeAlias = Literal["discrete", "continuous"]

ImageParts: TypeAlias = tuple[tuple[int, tuple[int, ...]], ...]
"""Where each image begins in a flattened observation, and its shape in the env."""

PartShapes: TypeAlias = tuple[tuple[str, tuple[int, ...]], ...]
"""The name and shape of each part of an observation, in order."""


class Part(NamedTuple):
    """Where one part lies in an observation, as `obs[..., start:stop]`, and its own shape."""

    start: int
    stop: int
    shape: tuple[int, ...]
    is_image: bool


@dataclass(frozen=True)
class Task:
    """An env's observations and actions, in the form that components get them.

    An observation is a float32 vector, or a uint8 image of shape (channels, height, width). A
    discrete action is an int64 below `action_size`. A continuous action is a float32 vector of that
    size in [-1, 1].

    Attributes:
        obs_shape: The shape of one observation.
        action_kind: "discrete" or "continuous".
        action_size: The number of choices, or the length of a continuous action.
        n_streams: How many act at each step: the copies of the env, times the agents in each.
        horizon: The number of steps that schedules last.
        action_branches: For an agent with `uses_branches`, the number of choices in each branch of
            a MultiDiscrete or MultiBinary action. `action_size` is their sum.
        has_masks: Whether an agent with `uses_masks` gets `action_size` booleans with each row.
        observation_space: The env's own Gymnasium space.
        action_space: The env's own Gymnasium space.
        obs_size: The number of values in one observation.
        discrete: Whether actions are discrete.
        parts: The parts of a Dict or Tuple observation by name, such as "goal" or "arms.0". Each
            has `start`, `stop`, `shape` and `is_image`.

    Example:
        task = rltrack.Task((4,), "discrete", 2, n_streams=3)
        assert task.random_actions(np.random.default_rng(0)).shape == (3,)
        assert task.split(torch.zeros(5, 4))["obs"].shape == (5, 4)
    """

    obs_shape: tuple[int, ...]
    action_kind: ActionKind
    action_size: int
    _: KW_ONLY
    n_streams: int = 1
    horizon: int = 1
    stacked_frames: int = 1
    """How many consecutive frames make up an image's channels."""
    image_parts: ImageParts = ()
    """The images of a Dict or Tuple, which lie in the vector as numbers from 0 to 255."""
    part_shapes: PartShapes = ()
    """What `parts` is made from."""
    action_branches: tuple[int, ...] = ()
    has_masks: bool = False
    observation_space: Any = field(default=None, compare=False, repr=False)
    action_space: Any = field(default=None, compare=False, repr=False)

    @property
    def obs_size(self) -> int:
        return prod(self.obs_shape)

    @property
    def obs_is_image(self) -> bool:
        return len(self.obs_shape) == 3

    @property
    def sees_images(self) -> bool:
        return self.obs_is_image or bool(self.image_parts)

    @property
    def discrete(self) -> bool:
        return self.action_kind == "discrete"

    @property
    def parts(self) -> dict[str, Part]:
        """The parts of an observation by name, in the order in which they lie in it.

        A Dict's parts are named by key and a Tuple's by position, with dots between the levels:
        "goal", "arms.0". Any other observation is one part, "obs". A Box keeps its shape, and a
        Discrete or MultiDiscrete is a one-hot vector.
        """
        shapes = self.part_shapes
        # A task that is made by hand, or by replacing `obs_shape`, has no parts that fit.
        if self.obs_is_image or sum(prod(shape) for _, shape in shapes) != self.obs_size:
            return {"obs": Part(0, self.obs_size, self.obs_shape, self.obs_is_image)}
        parts, start = {}, 0
        for name, shape in shapes:
            is_image = (start, shape) in self.image_parts
            parts[name] = Part(start, start + prod(shape), shape, is_image)
            start += prod(shape)
        return parts

    def split(self, obs: Any) -> dict[str, Any]:
        """Return the parts of observations by name, each as a view in its own shape.

        Args:
            obs: An array or a tensor, with any batch axes.
        """
        batch = tuple(obs.shape[: -len(self.obs_shape)])
        if tuple(obs.shape[len(batch) :]) != tuple(self.obs_shape):
            raise ValueError(
                f"The shape {tuple(obs.shape)} does not end in an observation's, {self.obs_shape}."
            )
        if len(self.obs_shape) > 1:
            return {"obs": obs}
        return {
            name: obs[..., part.start : part.stop].reshape((*batch, *part.shape))
            for name, part in self.parts.items()
        }

    def random_actions(self, rng: np.random.Generator) -> np.ndarray:
        """Return a uniformly random action for each stream.

        Args:
            rng: The generator to draw from.
        """
        if branches := self.action_branches:
            return rng.integers(branches, size=(self.n_streams, len(branches)))
        if self.discrete:
            return rng.integers(self.action_size, size=self.n_streams)
        return rng.uniform(-1, 1, (self.n_streams, self.action_size)).astype(np.float32)


def channels_first_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Channels, height and width. Stacked frames count as more channels."""
    height, width = shape[-3:-1] if _has_channels_last(shape) else shape[-2:]
    return prod(shape) // (height * width), height, width


def channels_first(images: Any) -> Any:
    """A batch of images, as an array or a tensor, with each in its `channels_first_shape`."""
    shape = tuple(images.shape[1:])
    if _has_channels_last(shape):
        images = images.swapaxes(-1, -2).swapaxes(-2, -3)
    return images.reshape(-1, *channels_first_shape(shape))


def in_layout(image: Any, shape: tuple[int, ...]) -> Any:
    """One image from `channels_first`, back in the env's own `shape`."""
    if not _has_channels_last(shape):
        return image.reshape(shape)
    planes = image.reshape(*shape[:-3], shape[-1], *shape[-3:-1])
    return planes.swapaxes(-3, -2).swapaxes(-2, -1)


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and shape[-1] < min(shape[-3:-1])
