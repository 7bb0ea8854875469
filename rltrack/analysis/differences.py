"""The params in which sources differ."""

from collections.abc import Sequence
from typing import Any

from rltrack.analysis.sources import Source

_BOOKKEEPING = ("seeds", "loggers", "experiment", "preset", "video.", "checkpoint.", "import.")


def differing_params(sources: Sequence[Source]) -> dict[str, dict[str, Any]]:
    """Each label's value, by param. An option that only one agent has is no difference."""
    keys = dict.fromkeys(key for source in sources for key in source.params)
    table = {
        key: {source.label: source.params[key] for source in sources if key in source.params}
        for key in keys
        if not key.startswith(_BOOKKEEPING)
    }
    return {
        key: values
        for key, values in table.items()
        if any(value != next(iter(values.values())) for value in values.values())
    }
