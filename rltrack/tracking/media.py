"""From the metrics, pictures and histograms that users' code logs to what a record keeps."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rltrack.errors import InputError
from rltrack.storage.journal import JOURNAL
from rltrack.storage.record import RECORD

_LONGEST_NAME = 150  # bytes; loggers make file names of it
_RESERVED = (JOURNAL, RECORD, "run.log")
_CHANNELS = (1, 3, 4)
_BINS = 40


def check_name(name: str) -> None:
    """A name becomes a path in the run's folder, on this machine and on others."""
    if not isinstance(name, str):
        raise TypeError(f"A name should be text, not a {type(name).__name__}.")
    parts = name.split("/")
    if not name.isprintable() or "\\" in name or any(part[:1] in ("", ".") for part in parts):
        raise ValueError(
            f"{name!r} cannot be a name. Use words joined by /, none beginning with a dot, "
            "such as 'maps/visits'."
        )
    if len(name.encode()) > _LONGEST_NAME:
        raise ValueError(f"The name {name[:30]!r}... is longer than {_LONGEST_NAME} bytes.")
    if name.endswith(_RESERVED):
        raise ValueError(f"{name!r} ends as one of rltrack's own files does. Choose another name.")


def as_png(name: str, array: ArrayLike) -> tuple[bytes, bool]:
    """The file, and whether it is faithful. Values out of range are clipped, and NaN is black."""
    from PIL import Image

    pixels = given = _numbers(name, array)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and pixels.shape[-1] not in _CHANNELS:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim != 3 or pixels.shape[-1] not in _CHANNELS or not pixels.size:
        raise ValueError(
            f"The image {name!r} has the shape {given.shape}. It should be (height, width), or "
            "have 1, 3 or 4 channels first or last."
        )
    levels = pixels.astype(np.float64) * (1 if pixels.dtype.kind in "iu" else 255)
    shown = np.nan_to_num(levels).round().clip(0, 255).astype(np.uint8)
    file = BytesIO()
    Image.fromarray(shown[..., 0] if shown.shape[-1] == 1 else shown).save(file, "PNG")
    return file.getvalue(), bool((abs(shown - levels) < 1).all())


def as_histogram(name: str, values: ArrayLike) -> tuple[dict[str, Any] | None, bool]:
    """The fields of a `Histogram` of the finite values, if any, and whether those are all."""
    given = _numbers(name, values).astype(np.float64)
    finite = given[np.isfinite(given)]
    if not finite.size:
        return None, False
    low, high = float(finite.min()), float(finite.max())
    # np.histogram refuses a range that is narrow for its size.
    counts = np.histogram((finite - low) / (high - low or 1), _BINS if low < high else 1, (0, 1))[0]
    spread = {"low": low, "high": high, "mean": float(finite.mean()), "std": float(finite.std())}
    return spread | {"counts": counts.tolist()}, finite.size == given.size


def _numbers(name: str, values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a tensor, which may be on a GPU or of a type that NumPy lacks
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    try:
        array = np.asarray(values)
    except (ValueError, RuntimeError) as error:
        raise TypeError(f"{name!r} should be one array or tensor of numbers. {error}") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name!r} should be an array of numbers, not a {type(values).__name__}.")
    return array


def as_numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """Also takes arrays and tensors of one element."""
    return {str(key): _as_number(key, value) for key, value in values.items()}


def _as_number(key: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The metric {key!r} should be one number, not {value!r:.60}.") from None
