"""Bringing the loggers up to date with runs that are no longer running."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rltrack.config.schema import Component
from rltrack.config.secrets_file import read_secrets
from rltrack.config.variables import fill
from rltrack.errors import InputError, explain
from rltrack.redaction import redact
from rltrack.store.files import DamagedFileError, read_json
from rltrack.store.home import MANIFEST, Home
from rltrack.store.journal import Journal
from rltrack.store.mlflow_inventory import Inventory
from rltrack.store.mlflow_store import destination_in_use, forget_link, read_link
from rltrack.store.stored import RECORD, StoredRun
from rltrack.tracking.delivery import Delivery
from rltrack.tracking.identity import settle_identity
from rltrack.tracking.mending import mend_journal
from rltrack.tracking.record import JOURNAL_CUT, close_abandoned


@dataclass
class Outcome:
    problems: list[str] = field(default_factory=list)
    state: str = "up to date"
    """How it stands, if there are no problems."""


def sync_runs(names: Iterable[str], home: Home) -> dict[str, Outcome]:
    """Whatever is wrong with one run is its own problem, and holds up no other."""
    inventory, outcomes = Inventory(home.path), {}
    for name in names:
        outcomes[name] = outcome = Outcome()
        try:
            _sync(name, home, inventory, outcome)
        except Exception as error:
            outcome.problems.append(redact(explain(error)))
    return outcomes


def _sync(name: str, home: Home, inventory: Inventory, outcome: Outcome) -> None:
    folder = home.find(name)
    if not (folder / RECORD).exists():
        if Journal(folder).size():
            raise InputError(f"{folder / RECORD} is missing.")
        outcome.state = "not started"
        return
    with ExitStack() as stack:
        try:
            stack.enter_context(home.hold(name, patience=0))
        except InputError:
            outcome.state = "running, and doing its own logging"
            return
        family = settle_identity(folder).family()
        outcome.problems += filter(None, map(mend_journal, family))
        if any(run.summary.get(JOURNAL_CUT) for run in family):
            outcome.state = "up to date with what is left of a journal that was cut short"
        if any(run.status == "RUNNING" for run in family):
            close_abandoned(family[0], "KILLED", "Its process died.")
        for index, stored in enumerate(_loggers_of(folder)):
            try:
                logger = fill(stored, ("loggers", str(index)), read_secrets(folder))
                _deliver(Delivery(folder, Component(**logger)), family, inventory)
            except InputError as error:
                outcome.problems.append(str(error))


def _loggers_of(folder: Path) -> list[dict[str, Any]]:
    manifest = read_json(folder / MANIFEST)
    match manifest.get("definition", manifest):
        case {"config": {"loggers": list(loggers)}} | {"base": {"loggers": list(loggers)}}:
            return loggers
    raise DamagedFileError(folder / MANIFEST, "it lists no loggers.")


def _deliver(delivery: Delivery, family: Sequence[StoredRun], inventory: Inventory) -> None:
    if delivery.destination == destination_in_use(family[0].info.home):
        _start_over_where_lost(delivery, family, inventory)
    if any(delivery.is_behind(run.folder) for run in family):
        delivery.catch_up()
    if delivery.failure:
        raise InputError(f"the {delivery.name} logger failed: {delivery.failure}")


def _start_over_where_lost(
    delivery: Delivery, family: Sequence[StoredRun], inventory: Inventory
) -> None:
    """MLflow's store may have been emptied, or restored from a backup."""
    links = [read_link(run.folder, run.info.home) for run in family]
    statuses = inventory.statuses([link for link in links if link])
    for run, link in zip(family, links, strict=True):
        status = statuses.get(link.get("run_id", ""))
        if status is None:
            delivery.start_over(run.folder)
            forget_link(run.folder, delivery.destination)
        elif status == "RUNNING" and not delivery.is_behind(run.folder):
            delivery.start_over(run.folder)
