"""The layouts of images: (H, W), (H, W, C) or (C, H, W), perhaps stacked along a first axis."""

from math import prod
from typing import Any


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
