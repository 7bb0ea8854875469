"""What the runs that rltrack did not train have in common: imported ones, and tracked ones."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from rltrack.config.schema import Component, RunConfig
from rltrack.errors import InputError

Origin: TypeAlias = Literal["import", "track"]

ORIGIN = "rltrack.origin"
"""The tag that marks such a run."""


def checked_loggers(given: Sequence[str | dict[str, Any]] | None = None) -> list[Component]:
    """By default, those of a run that rltrack trains."""
    if given is None:
        given = RunConfig.model_fields["loggers"].default
    if isinstance(given, str):
        raise InputError(f"loggers should be a list, such as [{given!r}].")
    try:
        loggers = [Component(**({"name": one} if isinstance(one, str) else one)) for one in given]
        for logger in loggers:
            logger.load("logger")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"A logger is a name, or a mapping with its options: {error}") from error
    return loggers


def manifest_of(origin: Origin, loggers: Sequence[Component], **more: Any) -> dict[str, Any]:
    return {"kind": origin, "config": {"loggers": [one.model_dump() for one in loggers]}, **more}
