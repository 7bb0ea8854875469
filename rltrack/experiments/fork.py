"""Runs that start from another: `--like` takes its config, and `--fork` its whole state too."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rltrack.analysis.lookup import find_run, not_found, top_of
from rltrack.config.env_names import extend_import_path, folders_of
from rltrack.config.python_objects import Objects, modules_named, recall
from rltrack.config.resolve import is_command, resolve
from rltrack.config.schema import RunConfig
from rltrack.config.settings import Setting, dotted, from_file, from_values, latest, merge
from rltrack.config.variables import has_reference, is_pinned
from rltrack.core.options import parse_number
from rltrack.core.registry import using_plugin_names
from rltrack.core.tags import Tag
from rltrack.engines.devices import device_for_resuming
from rltrack.errors import InputError
from rltrack.policies.env_variants import VARIANTS
from rltrack.policies.stored_code import (
    code_of,
    working_folder_of,
)
from rltrack.policies.trust import check_config, check_folder
from rltrack.storage.home import Home, quote
from rltrack.storage.journal import Journal
from rltrack.storage.record import EPISODES, RunRecord
from rltrack.tracking.writer import RunWriter
from rltrack.training.adapt_state import MisfitError, adapt, check_key
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.job import TrainingJob
from rltrack.training.plan import Plan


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


def adapted_state(source: RunRecord, old: RunConfig, config: RunConfig) -> dict[str, Any]:
    """The last checkpoint of `source`, whose config is `old`, changed to suit `config`."""
    device = device_for_resuming(config.device)
    old_plan, plan = Plan(old, device), Plan(config, device)
    folders = [source.folder]
    if not Checkpoints(source.folder).exist():  # its seeds may have been jobs of their own
        folders = [source.folder / f"seed-{seed}" for seed in old.seeds]
    warn = logging.getLogger("rltrack").warning
    parts = [Checkpoints(folder).load(plan.device, warn) for folder in folders]
    if not all(parts):
        raise InputError(
            f"{source.info.name!r} has no checkpoint to fork. To start from its best weights, use "
            f"--like {quote(source.info.name)} --init {quote(source.info.name)}."
        )
    state = parts[0] | {"members": [member for part in parts for member in part["members"]]}
    steps = [member["step"] for member in state["members"]]
    if config.steps <= max(steps):
        raise InputError(
            f"--steps is the new total, and {source.info.name!r} has already made {max(steps):,}."
        )
    state["members"] = _adapted(state["members"], old_plan, plan, source.info.name)
    return state


def write_fork(job: TrainingJob, source: RunRecord, state: dict[str, Any]) -> None:
    """Write the job's records and checkpoint as if it had trained as far as `state`."""
    steps = [member["step"] for member in state["members"]]
    lineage = {Tag.FORKED_FROM: source.info.name, Tag.FORKED_AT: str(max(steps))}
    writers = job.model_copy(update={"tags": job.tags | lineage}).open_writers()
    for writer, step in zip(writers, [*steps, max(steps)], strict=False):
        _inherit(source.folder / writer.folder.relative_to(job.folder), writer, step)
    Checkpoints(job.folder).save(state, max(steps))


def _adapted(members: list[Any], old: Plan, new: Plan, name: str) -> list[Any]:
    before, after = dotted(old.config.as_params()), dotted(new.config.as_params())
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    if {*changed} <= {"steps", "horizon"}:
        return members  # it is stretched as it is resumed
    try:
        for key in changed:
            check_key(key, old)
        return [
            adapt(one, old, new, seed) for one, seed in zip(members, old.config.seeds, strict=True)
        ]
    except MisfitError as error:
        reasons = _blame(members[0], old, {key: after.get(key) for key in changed}) or {
            ", ".join(changed): str(error)
        }
        lines = "".join(f"\n  {key}: {reason}." for key, reason in reasons.items())
        raise InputError(
            f"The state of {name!r} cannot take this change:{lines}\nTo start from its best "
            f"weights instead, use --like {quote(name)} --init {quote(name)}."
        ) from None


def _blame(saved: dict[str, Any], old: Plan, changes: Mapping[str, Any]) -> dict[str, str]:
    """Try each change alone."""
    reasons, secrets = {}, old.config.references.secrets
    base = from_values(old.config.as_params(), "", "file", secrets)
    for key, value in changes.items():
        try:
            check_key(key, old)
            with suppress(InputError):  # it makes sense only together with another
                config = resolve([*base, *from_values({key: value}, "", "flag", secrets)])
                adapt(saved, old, Plan(config, str(old.device)), old.config.seeds[0])
        except MisfitError as error:
            reasons[key] = str(error)
    return reasons


def _inherit(original: Path, writer: RunWriter, step: int) -> None:
    """The history up to the checkpoint, so that the fork's curves are whole."""
    by_step: dict[int, dict[str, float]] = {}
    for key, curve in Journal(original).points().items():
        for at, value in () if key.startswith(f"{VARIANTS}/") else curve.items():
            by_step.setdefault(at, {})[key] = value
    for at in sorted(at for at in by_step if at <= step):
        writer.metrics(at, by_step[at])
    if (original / EPISODES).exists():  # resuming drops the episodes past the checkpoint
        shutil.copyfile(original / EPISODES, writer.folder / EPISODES)
