"""Starting and resuming a named run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltrack.config.resolve import resolve, with_preset
from rltrack.config.schema import RunConfig, check_counts
from rltrack.config.settings import Setting, latest
from rltrack.config.user_code import pack
from rltrack.config.variables import read_secrets, write_secrets
from rltrack.core.tags import Tag
from rltrack.engines.devices import device_for_resuming
from rltrack.errors import InputError, naming_a_full_disk
from rltrack.storage.home import Home
from rltrack.system import crashes, interrupts
from rltrack.tracking.code import provenance, store_code
from rltrack.tracking.shipping import shipping
from rltrack.training.checks import exclusive_if_needed, place, warn_if_no_update
from rltrack.training.job import TrainingJob, headline
from rltrack.training.plan import Plan, warn_of
from rltrack.training.resume import check_resumable
from rltrack.training.runner import run_job
from rltrack.training.warm_start import check_warm_start, shaped_like_init, with_given_options


def check_run(settings: Sequence[Setting], home: Home) -> RunConfig:
    """The resolved config, once everything that can be checked without training has been."""
    settings = shaped_like_init(settings, home)
    plan = exclusive_if_needed(Plan(resolve(with_preset(settings))))
    check_counts(plan.config)
    check_warm_start(plan, home)
    if plan.config.env.subprocesses:
        pack(plan.config.env)  # what cannot reach them is refused now
    if (stray := latest(settings, "tune")) and stray.layer != "file":
        raise stray.error("the keys under tune are for `rltrack tune`.")
    if name := given_name(settings):
        home.check_unused(name)
    warn_of(plan.ignored)
    warn_if_no_update(plan)
    plan = place(plan)
    return with_given_options(plan, settings).model_copy(update={"engine": plan.engine()})


def given_name(settings: Sequence[Setting]) -> str | None:
    setting = latest(settings, "name")
    if setting and (setting.path != ("name",) or setting.value == ""):
        raise setting.error("name should be some text.")
    return None if setting is None or setting.value is None else str(setting.value)


def create_run(config: RunConfig, name: str | None, home: Home, **facts: Any) -> str:
    """`facts` go into the manifest."""
    stem = headline(config).replace(" on ", " ")
    name = home.create(name, stem, manifest_of(config) | facts)
    write_secrets(home.folder(name), config.references.secrets)
    store_code(home.folder(name), config)
    return name


def manifest_of(config: RunConfig) -> dict[str, Any]:
    manifest = {"kind": "run", "config": config.as_data(), "total_steps": config.steps}
    return manifest | {"pinned": config.references.pinned()}


def stored_config(name: str, home: Home) -> RunConfig:
    manifest, secrets = home.manifest(name), read_secrets(home.find(name))
    return RunConfig.from_stored(manifest["config"], secrets, manifest.get("pinned", {}))


def horizon_when_extended(horizon: int | None, total_steps: int) -> int | None:
    """Schedules last until the new total, or a decayed learning rate would stay at zero."""
    return horizon if horizon and horizon >= total_steps else None


def job_of(config: RunConfig, folder: Path, total_steps: int) -> TrainingJob:
    if total_steps > config.steps:
        horizon = horizon_when_extended(config.horizon, total_steps)
        config = config.model_copy(update={"steps": total_steps, "horizon": horizon})
    return TrainingJob(
        config=config,
        folder=folder,
        title=folder.name,
        kind="seed" if len(config.seeds) == 1 else "group",
        total_steps=total_steps,
        device=device_for_resuming(config.device),
        tags={Tag.NAME: folder.name, **provenance()},
    )


def continue_run(name: str, home: Home, total_steps: int | None = None) -> None:
    """Train from wherever the run stands. One that has ended is left alone, unless extended.

    A resume that is refused changes nothing.
    """
    folder, config = home.find(name), stored_config(name, home)
    total = home.manifest(name)["total_steps"]
    if total_steps is not None and total_steps < total:
        raise InputError(f"--steps is the new total, and {name!r} is already set to {total:,}.")
    with naming_a_full_disk(), interrupts.may_close(), home.hold(name):
        job = job_of(config, folder, total_steps or total)
        has_ended = job.has_ended()
        if not has_ended:
            check_resumable(job)
        with crashes.logged(folder), shipping(folder, config.loggers), interrupts.deferred():
            if job.total_steps > total:
                home.amend(name, total_steps=job.total_steps)
            if not has_ended:
                run_job(job)
