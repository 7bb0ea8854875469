"""Sending loggers what they have missed of runs that are no longer running."""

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
from rltrack.storage.home import Home
from rltrack.storage.journal import Cursor, Journal
from rltrack.storage.manifest import MANIFEST, Manifest
from rltrack.storage.record import RECORD, RunRecord
from rltrack.tracking.repair import has_current_identity, repair_journal, update_identity
from rltrack.tracking.shipping import LoggerTarget, Shipper
from rltrack.tracking.writer import close_abandoned


@dataclass
class Outcome:
    problems: list[str] = field(default_factory=list)
    state: str = "up to date"
    """What `sync` says of the run, if there are no problems."""


def backfill(names: Iterable[str], home: Home) -> dict[str, Outcome]:
    """An error in one run goes into its outcome, and does not stop the others."""
    runner, outcomes = _Backfill(home), {name: Outcome() for name in names}
    for name, outcome in outcomes.items():
        try:
            runner.visit(home.find(name), outcome)
        except Exception as error:
            outcome.problems.append(redact(explain(error)))
    return outcomes


class _Backfill:
    """Most runs need nothing, so finding that out takes no lock and reads little."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._mlflow = StatusReader(home.path)
        self._cached_targets: dict[tuple[str, Path | None], LoggerTarget] = {}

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
        targets = self._targets(folder, outcome)
        if has_current_identity(family[0]) and self._is_all_sent(family, targets):
            return
        with ExitStack() as stack:
            try:
                stack.enter_context(self._home.hold(folder.name, patience=0))
            except InputError:
                outcome.state = "running, and doing its own logging"
                if not self._home.is_held(folder.name):
                    outcome.state = "left for an hour, in case its process is only suspended"
            else:
                self._catch_up(folder, targets, outcome)

    def _targets(self, folder: Path, outcome: Outcome) -> list[LoggerTarget]:
        targets = []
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
                if key not in self._cached_targets:
                    logger = fill(stored, ("loggers", str(index)), read_secrets(folder))
                    with using_plugin_names(plugin_names):
                        self._cached_targets[key] = LoggerTarget(
                            Component(**logger), self._home.path
                        )
                targets.append(self._cached_targets[key])
            except InputError as error:
                outcome.problems.append(str(error))
        return targets

    def _is_all_sent(self, family: Sequence[RunRecord], targets: Sequence[LoggerTarget]) -> bool:
        for run in family:
            journal = Journal(run.folder)
            if not run.has_ended or not journal.has_ended():
                return False
            size = journal.size()
            if any(Cursor.read(one.cursor_in(run.folder)) != (size, size) for one in targets):
                return False
        try:
            return not any(self._missing_in_mlflow(family, target) for target in targets)
        except InputError:
            return False

    def _catch_up(self, folder: Path, targets: Sequence[LoggerTarget], outcome: Outcome) -> None:
        family = update_identity(folder).family()
        outcome.problems += filter(None, map(repair_journal, family))
        close_abandoned(family[0], "KILLED", "Its process died.")
        for target in targets:
            shipper = Shipper(folder, target)
            try:
                for run in self._missing_in_mlflow(family, target):
                    target.cursor_in(run.folder).unlink(missing_ok=True)
                    remove_link(run.folder, target.destination)
            except InputError as error:
                shipper.failure = str(error)
            else:
                shipper.catch_up()
            if shipper.failure:
                outcome.problems.append(f"the {target.name} logger failed: {shipper.failure}")

    def _missing_in_mlflow(
        self, family: Sequence[RunRecord], target: LoggerTarget
    ) -> list[RunRecord]:
        """Those that MLflow lacks, or lacks the end of, as when it was restored from a backup."""

        def was_sent(run: RunRecord) -> bool:
            cursor = Cursor.read(target.cursor_in(run.folder))
            return cursor.complete == Journal(run.folder).size()

        if not self._mlflow.covers(target.destination):
            return []
        statuses = self._mlflow.statuses([run.folder for run in family])
        return [
            run
            for run, status in zip(family, statuses, strict=True)
            if status is None or (status == "RUNNING" and was_sent(run))
        ]
