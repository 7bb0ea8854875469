"""Forking: a new run that begins as another's last checkpoint, and is then resumed."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrack.config.resolve import resolve
from rltrack.config.schema import RunConfig
from rltrack.config.secrets_file import write_secrets
from rltrack.config.settings import dotted, from_values
from rltrack.engines.devices import device_for_resuming
from rltrack.errors import InputError
from rltrack.plugin.registry import registry
from rltrack.policies.variants import VARIANTS
from rltrack.store.files import write_json
from rltrack.store.home import MANIFEST, Home, quote
from rltrack.store.journal import Journal
from rltrack.store.reader import EPISODES, RunReader
from rltrack.tracking.code import store_code
from rltrack.tracking.writer import RunWriter
from rltrack.training.adapting import MisfitError, adapt, check_key
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.launch import job_of, manifest_of, stored_config
from rltrack.training.plan import Plan
from rltrack.training.resumable import check_resumable

FORKED_FROM, FORKED_AT = "rltrack.forked_from", "rltrack.forked_at"


def create_fork(
    source: RunReader, config: RunConfig, name: str | None, home: Home, **facts: Any
) -> str:
    """Nothing is created unless the state can take `config`. `facts` go into the manifest."""
    old, device = stored_config(source.folder.name, home), device_for_resuming(config.device)
    old_plan, plan = Plan(old, device), Plan(config, device)
    state = Checkpoints(source.folder).load(plan.device, logging.getLogger("rltrack").warning)
    if not state:
        raise InputError(
            f"{source.info.name!r} has no checkpoint to fork. To start from its best weights, use "
            f"--like {quote(source.info.name)} --init {quote(source.info.name)}."
        )
    steps = [member["step"] for member in state["members"]]
    if config.steps <= max(steps):
        raise InputError(
            f"--steps is the new total, and {source.info.name!r} has already made {max(steps):,}."
        )
    state["members"] = _adapted(state["members"], old_plan, plan, source.info.name)

    name = name or home.make_up_name(f"{source.info.name} fork")
    with home.drafting(name) as folder:
        write_json(
            folder / MANIFEST, manifest_of(config) | facts | {"plugins": registry().holders()}
        )
        write_secrets(folder, config.references.secrets)
        store_code(folder, config)
        job = job_of(config, folder, config.steps)
        lineage = {FORKED_FROM: source.info.name, FORKED_AT: str(max(steps))}
        writers = job.model_copy(update={"tags": job.tags | lineage}).open_writers()
        for writer, step in zip(writers, [*steps, max(steps)], strict=False):
            _inherit(source.folder / writer.folder.relative_to(folder), writer, step)
        Checkpoints(folder).save(state, max(steps))
        check_resumable(job)
        return home.adopt(folder, name).name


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
