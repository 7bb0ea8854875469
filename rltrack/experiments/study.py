"""Starting and resuming a named study."""

from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rltrack.config.settings import Setting
from rltrack.config.variables import could_stand_for, fill, write_secrets
from rltrack.config.yaml_io import dump_yaml
from rltrack.core.references import is_untrusted
from rltrack.core.tags import Tag
from rltrack.engines.devices import device_for_resuming
from rltrack.errors import InputError, naming_a_full_disk
from rltrack.execution.pool import Pool
from rltrack.experiments.lifecycle import ending, pool_at
from rltrack.experiments.train import given_name
from rltrack.storage.home import Home
from rltrack.storage.record import RunRecord, is_started
from rltrack.system import crashes, interrupts
from rltrack.tracking.code import log_code, provenance, store_code
from rltrack.tracking.shipping import shipping
from rltrack.tracking.writer import RunWriter
from rltrack.training.job import experiment_of, headline, params_of
from rltrack.training.plan import Plan
from rltrack.training.warm_start import shaped_like_init
from rltrack.tuning.amendments import Changes, amend, store_amended
from rltrack.tuning.context import StudyContext
from rltrack.tuning.define import check_search_loads, define_study
from rltrack.tuning.definition import Definition
from rltrack.tuning.edits import code_of_the_search, configs_with_code, note_edits
from rltrack.tuning.outputs import log_outputs
from rltrack.tuning.resources import choose_together, choose_workers, state_cost
from rltrack.tuning.sampling import ImputedStudy
from rltrack.tuning.search import Search
from rltrack.tuning.storage import anchor_storage, check_storage, check_stored_study, open_study
from rltrack.tuning.winner import choose_winner, lacks_its_score


def check_study(settings: Sequence[Setting], home: Home) -> Definition:
    settings = shaped_like_init(settings, home)
    definition, name = define_study(settings, home), given_name(settings)
    try:
        if name:
            home.check_unused(name)
    except InputError as error:
        stored = home.manifest(name).get("definition") if name and home.has(name) else None
        changes = []
        with suppress(InputError):  # that study's variables need not be set
            if name and stored and not is_untrusted(home.find(name)):  # reading it imports
                changes = Definition.from_stored(stored, home.find(name)).differences(definition)
        if not changes:
            raise
        lines = "".join(f"\n  {change}" for change in changes)
        raise InputError(
            f"{error} To change a study, amend it as you resume it. This differs:{lines}"
        ) from None
    return definition


def create_study(definition: Definition, name: str | None, home: Home) -> str:
    open_pool(definition, 1).close()  # so that a cluster which cannot be reached creates nothing
    check_storage(home, definition.tune.storage, name)
    manifest = {"kind": "study", "definition": definition.as_stored()}
    name = home.create(name, f"tune {headline(definition.base).replace(' on ', ' ')}", manifest)
    write_secrets(home.folder(name), definition.secrets)
    store_code(
        home.folder(name), *configs_with_code(definition), more=code_of_the_search(definition)
    )
    return name


def continue_study(
    name: str,
    home: Home,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    storage: str | None = None,
    **changed: Any,
) -> None:
    """Go on from wherever the study stands. One that has ended is left alone, unless amended.

    `changed` are the fields of `Changes`. A resume that is refused changes nothing.
    """
    folder, stored = home.find(name), home.manifest(name)["definition"]
    given = [key for key, value in (("storage", storage), ("scheduler", scheduler)) if value]
    definition = Definition.from_stored(stored, folder, unused=given)
    changes = Changes(**changed)
    storage = _storage_of(name, definition.tune.storage, storage)
    scheduler = fill(scheduler, ("tune", "scheduler"), {})
    with naming_a_full_disk(), interrupts.may_close(), home.hold(name):
        has_ended = not changes and _has_ended(folder)
        if not has_ended:
            check_search_loads(definition)
            definition = amend(definition, changes, name, home) if changes else definition
            workers = choose_workers(definition, workers, scheduler)
            together = choose_together(definition, workers, scheduler)
        if is_started(folder) and not has_ended:
            check_stored_study(home, storage, RunRecord.read(folder))
            Plan(definition.base, device_for_resuming(definition.base.device))
            open_pool(definition, workers, scheduler).close()
        with (
            crashes.logged(folder),
            shipping(folder, definition.base.loggers),
            interrupts.deferred(),
        ):
            if has_ended:
                return
            tags = {Tag.NAME: name, **provenance()}
            writer = _open_writer(name, folder, definition, tags)
            if changes:  # once the record is open, so that no kill leaves it amended and finished
                store_amended(definition, name, home)
            if changes.has_total:
                writer.summarize(search_seconds=0)  # asking for more renews the time budget
            with (
                ending(writer),
                closing(open_pool(definition, workers, scheduler, together)) as pool,
            ):
                note_edits(
                    writer, configs_with_code(definition), "Trials", code_of_the_search(definition)
                )
                _conduct(StudyContext(name, definition, writer, pool, tags), home, storage)


def _has_ended(folder: Path) -> bool:
    if not is_started(folder):
        return False
    study = RunRecord.read(folder)
    return study.is_finished and not lacks_its_score(study)


def _storage_of(name: str, stored: str | None, given: str | None) -> str | None:
    """What is `given` may bring another password, but not another database."""
    if not given:
        return stored and anchor_storage(stored)
    given = fill(given, ("tune", "storage"), {})
    url = anchor_storage(given)
    if not (stored and (could_stand_for(stored, url) or could_stand_for(stored, given))):
        raise InputError(f"{name!r} is stored in {stored or 'the home folder'}, not there.")
    return url


def open_pool(
    definition: Definition, size: int | None, scheduler: str | None = None, together: int = 1
) -> Pool:
    return pool_at(scheduler or definition.tune.scheduler, definition.base, size, together)


def _conduct(study: StudyContext, home: Home, storage: str | None) -> None:
    with open_study(home, storage, study.writer.reader(), study.definition) as optuna_study:
        study.writer.say(state_cost(study.definition))
        if study.pool.together > 1:
            study.writer.say(f"Each worker trains up to {study.pool.together} trials together.")
        search = Search(study, optuna_study)
        search.run()
        rows = list(search.rows.values())
        winner = choose_winner(study, rows, is_out_of_time=search.is_out_of_time)
        optuna_study.set_user_attr("rltrack.winner", winner.summary)
        log_outputs(study, ImputedStudy(optuna_study, study.definition), rows, winner)


def _open_writer(
    name: str, folder: Path, definition: Definition, tags: dict[str, str]
) -> RunWriter:
    params = params_of(definition.as_params())
    is_new = not is_started(folder)
    writer = RunWriter.open(
        folder,
        name=name,
        kind="study",
        experiment=experiment_of(definition.base),
        description=f"Tunes {headline(definition.base)} over {', '.join(definition.space)}.",
        params={key: value for key, value in params.items() if key not in definition.space},
        tags=tags,
    )
    totals = {Tag.TOTAL_TRIALS: definition.tune.trials, Tag.BUDGET: definition.tune.budget}
    writer.tags({name: str(total or "none") for name, total in totals.items()})
    amendments = [one.model_dump() for one in definition.amendments]
    writer.summarize(amendments=amendments, is_ablating=False)
    writer.artifact("config.yaml", dump_yaml(definition.as_data()))
    if is_new:
        log_code(writer)
    return writer
