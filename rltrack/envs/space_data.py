"""Spaces as plain values, so that a checkpoint can be used where its env is not installed."""

from typing import Any

import numpy as np
from gymnasium import spaces


def space_to_data(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[k, space_to_data(one)] for k, one in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [space_to_data(part) for part in space]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": list(space.shape)}
    assert isinstance(space, spaces.Box)
    bounds = {"low": _compact(space.low), "high": _compact(space.high)}
    return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}


def space_from_data(data: dict[str, Any]) -> spaces.Space[Any]:
    match data["type"]:
        case "Dict":  # from pairs, since Gymnasium would sort a mapping's keys
            return spaces.Dict([(key, space_from_data(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple(map(space_from_data, data["parts"]))
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
    low, high = (np.full(data["shape"], data[bound], data["dtype"]) for bound in ("low", "high"))
    return spaces.Box(low, high, dtype=data["dtype"])


def _compact(bounds: np.ndarray) -> Any:
    """An image's bounds are one number, not one for each pixel."""
    return bounds.flat[0].item() if (bounds == bounds.flat[0]).all() else bounds.tolist()
