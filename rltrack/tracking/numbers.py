"""The metrics that users' code logs, as plain numbers."""

from collections.abc import Mapping
from typing import Any

from rltrack.errors import InputError


def as_numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """Also takes arrays and tensors of one element."""
    return {str(key): _as_number(key, value) for key, value in values.items()}


def _as_number(key: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"The metric {key!r} should be one number, not {value!r:.60}.") from None
