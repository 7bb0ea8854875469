"""Training a run that takes its config from another: `--like` and `--fork`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from rltrack.config.env_imports import extend_import_path, folders_of
from rltrack.config.python_objects import Objects, modules_named, recall
from rltrack.config.schema import RunConfig
from rltrack.config.settings import Setting, from_file, from_values, latest, merge
from rltrack.config.variables import has_reference, is_pinned
from rltrack.errors import InputError
from rltrack.plugin.holders import names_as_held
from rltrack.plugin.options import parse_number
from rltrack.policies.stored_code import (
    ON_STORED_CODE,
    code_of,
    is_on_stored_code,
    working_folder_of,
)
from rltrack.policies.trust import check_config, check_folder
from rltrack.store.home import Home, quote
from rltrack.store.lookup import find_run, not_found, top_of
from rltrack.store.reader import RunReader
from rltrack.store.stored_run import StoredRun
from rltrack.training.forking import create_fork
from rltrack.training.launch import create_run, horizon_when_extended


class Origin(NamedTuple):
    settings: Sequence[Setting]
    """The other run's, and over them the user's."""
    create: Callable[[RunConfig, str | None, Home], str] = create_run


@contextmanager
def origin(
    given: Sequence[Setting],
    home: Home,
    *,
    like: str | None = None,
    fork: str | None = None,
    stored_code: bool = False,
    trust: bool = False,
    objects: Objects | None = None,
) -> Iterator[Origin]:
    """Check, create and train the new run inside the block, with the other's code and folder."""
    if like and fork:
        raise InputError("Give --like, which starts at step 0, or --fork; not both.")
    if not (name := like or fork):
        if stored_code:
            raise InputError("--stored-code needs --like or --fork, to say whose code.")
        yield Origin(given)
        return
    if fork and "/" in fork:
        raise InputError(f"Only a whole run keeps a state to fork. Use --like {quote(name)}.")
    if not (source := RunReader.named(home, name) if fork else find_run(name, home)):
        raise not_found("run", name, home)
    manifest = home.manifest(name) if home.has(name) else {}
    theirs = _settings_of(source, name)
    if not (trust or stored_code):
        if fork:
            check_folder(source.info.folder)
        check_config(source, {one.key: one.written for one in theirs})
    inherited = _beneath(theirs, given)
    changes: dict[str, Any] = {"init": None, "init_keeps": []} if fork else {}
    total = manifest.get("total_steps", source.info.params["steps"])
    changes |= _length(inherited, given, total)
    if not isinstance(source, RunReader):  # nobody else decides that this user's diff is sent
        changes["log_code"] = False
    settings = [*inherited, *from_values(changes, name, "file"), *given]
    recall(merge(settings, as_written=True), objects, source.info.tags)

    # A fork goes on with the code that it has; a rerun takes today's unless it is told otherwise.
    stored_code = stored_code or bool(fork and is_on_stored_code(source))
    facts: dict[str, Any] = {ON_STORED_CODE: True} if stored_code else {}
    create = partial(create_fork, source) if isinstance(source, RunReader) and fork else create_run
    with ExitStack() as stack:
        stack.enter_context(code_of(source, home, stored=stored_code))
        stack.enter_context(in_folder_of(source, given))
        if fork or (stored_code and manifest):
            stack.enter_context(names_as_held(manifest.get("plugins")))
        yield Origin(settings, partial(create, **facts))


def in_folder_of(source: StoredRun, given: Sequence[Setting]) -> AbstractContextManager[None]:
    """The other run's working folder. The modules in `given` are still found from this one."""
    modules = (module for one in given for module in modules_named(one.written, one.path))
    extend_import_path(folders_of(modules))
    return working_folder_of(top_of(source).info.folder)


def _length(inherited: Sequence[Setting], given: Sequence[Setting], total: int) -> dict[str, Any]:
    """`total` is the other run's, which is more than its config says if it was extended."""
    planned = merge(inherited, as_written=True)
    asked = latest(given, "steps")
    steps = (asked and parse_number(str(asked.value))) or total
    if steps <= planned["steps"]:
        return {}
    return {"steps": total, "horizon": horizon_when_extended(planned.get("horizon"), int(steps))}


def _settings_of(source: StoredRun, name: str) -> list[Setting]:
    if source.info.kind == "sweep":
        raise InputError(f"{name!r} is a sweep, not a run. Use --like {quote(name)}/cell-0.")
    if source.info.kind == "study":
        raise InputError(
            f"{name!r} is a study, not a run. Use --from-study {quote(name)}, or --like with one "
            f"of its trials, such as {quote(name)}/trial-0."
        )
    if not (
        (path := source.file("config.yaml"))
        and latest(settings := from_file(path, trust=True), "agent")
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
