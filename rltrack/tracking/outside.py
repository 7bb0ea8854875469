"""What the runs that rltrack did not train have in common: imported ones, and tracked ones."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from rltrack.config.concealing import References
from rltrack.config.schema import Component, RunConfig
from rltrack.config.variables import fill
from rltrack.errors import InputError

Origin: TypeAlias = Literal["import", "track"]

ORIGIN = "rltrack.origin"
"""The tag that marks such a run."""

_LOGGERS = ("loggers",)


def checked_loggers(
    given: Sequence[str | dict[str, Any]] | None = None, references: References | None = None
) -> list[Component]:
    """By default, those of a run that rltrack trains. `references` notes their secrets."""
    if given is None:
        given = RunConfig.model_fields["loggers"].default
    if isinstance(given, str):
        raise InputError(f"loggers should be a list, such as [{given!r}].")
    try:
        written = [{"name": one} if isinstance(one, str) else one for one in given]
        loggers = [Component(**one) for one in fill(written, _LOGGERS, {})]
        for logger in loggers:
            logger.load("logger")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"A logger is a name, or a mapping with its options: {error}") from error
    if references is not None:
        for index, logger in enumerate(loggers):
            references.declared += logger.secret_paths("logger", (*_LOGGERS, str(index)))
        references.note([logger.model_dump() for logger in loggers], written, _LOGGERS, {})
    return loggers


def manifest_of(
    origin: Origin, loggers: Sequence[Component], references: References | None = None, **more: Any
) -> dict[str, Any]:
    config = {"loggers": [one.model_dump() for one in loggers]}
    return {"kind": origin, "config": (references or References()).put_into(config), **more}
