"""`--fork`: a run that goes on from the whole state of another."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrack.config.resolve import resolve
from rltrack.config.schema import RunConfig
from rltrack.config.settings import dotted, from_values
from rltrack.core.tags import Tag
from rltrack.engines.devices import device_for_resuming
from rltrack.errors import InputError
from rltrack.execution.run_job import RunJob
from rltrack.policies.env_variants import VARIANTS
from rltrack.storage.home import quote
from rltrack.storage.journal import Journal
from rltrack.storage.record import EPISODES, RunRecord
from rltrack.tracking.writer import RunWriter
from rltrack.training.adapt_state import MisfitError, adapt, check_key
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.plan import Plan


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


def write_fork(job: RunJob, source: RunRecord, state: dict[str, Any]) -> None:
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
