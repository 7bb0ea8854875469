"""The run whose config `--like` and `--fork` start from."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rltrack.analysis.lookup import find_run, not_found, top_of
from rltrack.config.env_names import extend_import_path, folders_of
from rltrack.config.python_objects import Objects, modules_named, recall
from rltrack.config.resolve import is_command
from rltrack.config.settings import Setting, from_file, from_values, latest, merge
from rltrack.config.variables import has_reference, is_pinned
from rltrack.core.options import parse_number
from rltrack.core.registry import using_plugin_names
from rltrack.errors import InputError
from rltrack.policies.stored_code import (
    code_of,
    working_folder_of,
)
from rltrack.policies.trust import check_config, check_folder
from rltrack.storage.home import Home, quote
from rltrack.storage.record import RunRecord


class Origin(NamedTuple):
    settings: Sequence[Setting]
    """The other run's, and over them the user's."""
    forked: RunRecord | None = None
    """The run whose state is taken too."""
    stored_code: bool = False
    demos_in: Path | None = None
    """The folder of a run whose demonstrations are taken, instead of new ones."""


@contextmanager
def origin_in(
    name: str,
    given: Sequence[Setting],
    home: Home,
    *,
    is_fork: bool,
    stored_code: bool,
    trust: bool,
    objects: Objects | None,
) -> Iterator[Origin]:
    """Check, create and train the new run inside the block, with the other's code and folder."""
    if is_fork and "/" in name:
        raise InputError(f"Only a whole run keeps a state to fork. Use --like {quote(name)}.")
    if not (source := RunRecord.named(home, name) if is_fork else find_run(name, home)):
        raise not_found("run", name, home)
    manifest = home.manifest(name) if home.has(name) else None
    theirs = _settings_of(source, name)
    if not (trust or stored_code):
        if is_fork:
            check_folder(source.info.folder)
        check_config(source, {one.key: one.written for one in theirs})
    inherited = _beneath(theirs, given)
    changes: dict[str, Any] = {}
    if is_fork and not is_command(theirs):
        changes = {"init": None, "init_keeps": []}
    total = (manifest and manifest.total_steps) or source.info.params["steps"]
    changes |= _length(inherited, given, total)
    if not source.is_local:  # nobody else decides that this user's diff is sent
        changes["log_code"] = False
    settings = [*inherited, *from_values(changes, name, "file"), *given]
    recall(merge(settings, as_written=True), objects, source.info.tags)

    # A fork goes on with the code that it has; a rerun takes today's unless it is told otherwise.
    stored_code = stored_code or bool(is_fork and manifest and manifest.stored_code)
    with ExitStack() as stack:
        stack.enter_context(code_of(source, home, stored=stored_code))
        stack.enter_context(in_folder_of(source, given))
        if manifest and (is_fork or stored_code):
            stack.enter_context(using_plugin_names(manifest.plugins))
        demos_in = source.info.folder if is_fork or stored_code else None
        yield Origin(settings, source if is_fork else None, stored_code, demos_in)


def in_folder_of(source: RunRecord, given: Sequence[Setting]) -> AbstractContextManager[None]:
    """The other run's working folder. The modules in `given` are still found from this one."""
    modules = (module for one in given for module in modules_named(one.written, one.path))
    extend_import_path(folders_of(modules))
    return working_folder_of(top_of(source).info.folder)


def horizon_when_extended(horizon: int | None, total_steps: int) -> int | None:
    """Schedules last until the new total, or a decayed learning rate would stay at zero."""
    return horizon if horizon and horizon >= total_steps else None


def _length(inherited: Sequence[Setting], given: Sequence[Setting], total: int) -> dict[str, Any]:
    """`total` is the other run's, which is more than its config says if it was extended."""
    planned = merge(inherited, as_written=True)
    asked = latest(given, "steps")
    steps = (asked and parse_number(str(asked.value))) or total
    if steps <= planned["steps"] or "command" in planned:
        return {}
    return {"steps": total, "horizon": horizon_when_extended(planned.get("horizon"), int(steps))}


def _settings_of(source: RunRecord, name: str) -> list[Setting]:
    if source.info.kind == "sweep":
        raise InputError(f"{name!r} is a sweep, not a run. Use --like {quote(name)}/cell-0.")
    if source.info.kind == "study":
        raise InputError(
            f"{name!r} is a study, not a run. Use --from-study {quote(name)}, or --like with one "
            f"of its trials, such as {quote(name)}/trial-0."
        )
    if not (
        (path := source.file("config.yaml"))
        and (latest(settings := from_file(path, trust=True), "agent") or is_command(settings))
    ):
        raise InputError(f"rltrack did not train {name!r}, so it has no config of it.")

    def as_it_was(setting: Setting) -> Setting:
        is_settled = has_reference(setting.written) and is_pinned(setting.path)
        known = source.info.params.get(setting.key, setting.written)
        return replace(setting, written=known) if is_settled else setting

    return list(map(as_it_was, settings))


def _beneath(inherited: Sequence[Setting], given: Sequence[Setting]) -> list[Setting]:
    """A component that replaces another takes the options that it has too, as from a preset."""

    def is_replaced(kind: str) -> bool:
        old, new = (latest(own, kind, "name") for own in (inherited, given))
        return bool(old and new and new.path[1:] == ("name",) and new.value != old.value)

    replaced = set(filter(is_replaced, ("agent", "buffer", "noise")))
    return [replace(one, layer="preset") if one.path[0] in replaced else one for one in inherited]
