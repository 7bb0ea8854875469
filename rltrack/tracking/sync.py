"""Bringing the loggers up to date with runs that are no longer running."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rltrack.config.env_names import extend_import_path
from rltrack.config.python_objects import import_paths_in, modules_named
from rltrack.config.schema import Component
from rltrack.config.variables import fill, read_secrets
from rltrack.core.objects import is_available, is_object
from rltrack.core.registry import using_plugin_names
from rltrack.errors import InputError, explain
from rltrack.integrations.mlflow.runs import StatusReader
from rltrack.integrations.mlflow.store import remove_link
from rltrack.redaction import STARS, redact
from rltrack.storage.files import DamagedFileError
from rltrack.storage.home import MANIFEST, Home
from rltrack.storage.journal import Journal
from rltrack.storage.manifest import Manifest
from rltrack.storage.record import RECORD, RunRecord
from rltrack.tracking.repair import is_settled, mend_journal, settle_identity
from rltrack.tracking.shipping import Cursor, Recipient, Shipper
from rltrack.tracking.writer import close_abandoned


@dataclass
class Outcome:
    problems: list[str] = field(default_factory=list)
    state: str = "up to date"
    """How it stands, if there are no problems."""


def sync_runs(names: Iterable[str], home: Home) -> dict[str, Outcome]:
    """Whatever is wrong with one run is its own problem, and holds up no other."""
    sync, outcomes = _Sync(home), {name: Outcome() for name in names}
    for name, outcome in outcomes.items():
        try:
            sync.visit(home.find(name), outcome)
        except Exception as error:
            outcome.problems.append(redact(explain(error)))
    return outcomes


class _Sync:
    """Most runs need nothing, so finding that out takes no lock and reads little."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._mlflow = StatusReader(home.path)
        self._known: dict[tuple[str, Path | None], Recipient] = {}

    def visit(self, folder: Path, outcome: Outcome) -> None:
        try:
            family = RunRecord.read(folder).family()
        except FileNotFoundError:
            if Journal(folder).size():
                raise InputError(f"{folder / RECORD} is missing.") from None
            outcome.state = "not started"
            return
        if any(run.summary.journal_cut for run in family):
            outcome.state = "up to date with what is left of a journal that was cut short"
        recipients = self._recipients(folder, outcome)
        if is_settled(family[0]) and self._has_arrived(family, recipients):
            return
        with ExitStack() as stack:
            try:
                stack.enter_context(self._home.hold(folder.name, patience=0))
            except InputError:
                outcome.state = "running, and doing its own logging"
            else:
                self._catch_up(folder, recipients, outcome)

    def _recipients(self, folder: Path, outcome: Outcome) -> list[Recipient]:
        recipients = []
        manifest = Manifest.read(folder)
        plugin_names, loggers = manifest.plugins, manifest.loggers
        if loggers is None:
            raise DamagedFileError(folder / MANIFEST, "it lists no loggers.")
        if any(modules_named(loggers, ("loggers",))):
            extend_import_path(import_paths_in(manifest.as_data()))
        for index, stored in enumerate(loggers):
            if is_object(name := stored.get("name", "")) and not is_available(name):
                outcome.state = f"up to date, unless {name} is behind: only Python can send to it"
                continue
            text = repr((stored, plugin_names))
            key = text, folder if "${" in text or STARS in text else None  # secrets are a run's own
            try:
                if key not in self._known:
                    logger = fill(stored, ("loggers", str(index)), read_secrets(folder))
                    with using_plugin_names(plugin_names):
                        self._known[key] = Recipient(Component(**logger), self._home.path)
                recipients.append(self._known[key])
            except InputError as error:
                outcome.problems.append(str(error))
        return recipients

    def _has_arrived(self, family: Sequence[RunRecord], recipients: Sequence[Recipient]) -> bool:
        for run in family:
            journal = Journal(run.folder)
            if not run.has_ended or not journal.has_ended():
                return False
            size = journal.size()
            if any(Cursor.read(one.cursor_in(run.folder)) != (size, size) for one in recipients):
                return False
        try:
            return not any(self._lost(family, recipient) for recipient in recipients)
        except InputError:
            return False

    def _catch_up(self, folder: Path, recipients: Sequence[Recipient], outcome: Outcome) -> None:
        family = settle_identity(folder).family()
        outcome.problems += filter(None, map(mend_journal, family))
        close_abandoned(family[0], "KILLED", "Its process died.")
        for recipient in recipients:
            shipper = Shipper(folder, recipient)
            try:
                for run in self._lost(family, recipient):
                    recipient.cursor_in(run.folder).unlink(missing_ok=True)
                    remove_link(run.folder, recipient.destination)
            except InputError as error:
                shipper.failure = str(error)
            else:
                shipper.catch_up()
            if shipper.failure:
                outcome.problems.append(f"the {recipient.name} logger failed: {shipper.failure}")

    def _lost(self, family: Sequence[RunRecord], recipient: Recipient) -> list[RunRecord]:
        """Those that MLflow lacks, or lacks the end of, as when it was restored from a backup."""

        def was_sent(run: RunRecord) -> bool:
            cursor = Cursor.read(recipient.cursor_in(run.folder))
            return cursor.complete == Journal(run.folder).size()

        if not self._mlflow.covers(recipient.destination):
            return []
        statuses = self._mlflow.statuses([run.folder for run in family])
        return [
            run
            for run, status in zip(family, statuses, strict=True)
            if status is None or (status == "RUNNING" and was_sent(run))
        ]
