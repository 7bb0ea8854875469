"""Noticing that the user's code has changed between one part of a study and the next."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from rltrack.config.python_objects import modules_named
from rltrack.config.schema import RunConfig
from rltrack.config.source_files import changed_files, checksums
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.tracking.writer import RunWriter
from rltrack.tuning.definition import ENCODER_CHOOSERS, Definition

_KEYS_THAT_NAME_CODE = ("buffer.name", "noise.name", "env.wrappers", *ENCODER_CHOOSERS)


def configs_with_code(definition: Definition) -> list[RunConfig]:
    """Between them, they name every env and component that a trial can have."""
    configs = definition.on_each_env(definition.base)
    for key, values in definition.space.items():
        for value in values.examples() if key in _KEYS_THAT_NAME_CODE else ():
            with suppress(InputError):  # its trials will fail, and say why
                configs.append(definition.config_for({key: value}))
    return configs


def code_of_the_search(definition: Definition) -> list[str]:
    """The files and modules behind its objectives, sampler and pruner."""
    return list(modules_named(definition.tune.as_params(), ("tune",)))


def note_edits(
    writer: RunWriter, configs: Sequence[RunConfig], parts: str, more: Iterable[str] = ()
) -> None:
    sources = checksums(*configs, more=more)
    if changed := changed_files(writer.reader().summary.sources, sources):
        change = f"{', '.join(changed)} changed"
        writer.say(
            f"Warning: this resume is not exact: {change}. {parts} from before and after may not "
            "be comparable."
        )
        writer.tags({Tag.INEXACT_RESUME: change})
    writer.summarize(sources=sources)
