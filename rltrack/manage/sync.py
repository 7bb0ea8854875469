"""`sync`: sending loggers what they have missed, and taking over what users did in MLflow's UI.

A run's name, tags, note and deletion can change on either side. The side that differs from what
both last agreed on has changed, and the other follows. The agreement is written last, so the next
sync completes one that was interrupted.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

from rltrack.config.schema import Component
from rltrack.errors import InputError, describe, is_disk_full
from rltrack.integrations.mlflow.runs import LoggedRun, RunEditor, read_logged_runs
from rltrack.integrations.mlflow.store import Link, existing_store_name, links_under, read_link
from rltrack.manage import moves
from rltrack.manage.reaggregate import needs_reaggregating, reaggregate
from rltrack.storage.home import Home
from rltrack.storage.journal import Cursor, Journal
from rltrack.storage.labels import TOP, Agreed, Labels
from rltrack.storage.record import TRIALS, RunRecord, is_started
from rltrack.tracking.backfill import Outcome, backfill
from rltrack.tracking.repair import has_current_identity, update_identity
from rltrack.tracking.shipping import LoggerTarget

_MLFLOW = Component(name="mlflow")


def sync(name: str | None = None, *, home: str | Path | None = None) -> dict[str, Outcome]:
    """Send the loggers what they have missed, and exchange tags, notes and names with MLflow.

    It returns an outcome for each run, by name, with a `state` and a list of `problems`.

    Args:
        name: The run to sync. The default is all of them.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        for name, outcome in rltrack.sync().items():
            print(name, outcome.problems)
    """
    place = Home(home)
    removed = [one for one in moves.trashed(place) if name in (None, moves.name_of(one))]
    of_removed = _reconcile_all(removed, place)
    names = place.names() if name is None else [name] if place.has(name) else []
    if name and not (names or removed):
        place.find(name)
    outcomes = backfill([place.folder(one).name for one in names] if name else names, place)
    of_others = _reconcile_all([place.path / "runs" / one for one in outcomes], place)
    for folder, (moved, changes) in (of_removed | of_others).items():
        # A run in the trash may share its name with one that is not.
        outcome = outcomes.pop(folder.name, None) or outcomes.get(moved.name, Outcome())
        if moves.is_trashed(moved) and not moves.is_trashed(folder):
            outcome = Outcome()
        problems = outcome.problems or changes.problems
        key = moved.name if moves.name_of(moved) in outcomes else moves.name_of(moved)
        outcomes[key] = Outcome(problems, changes.state or outcome.state)
    return outcomes


def update_stores(folder: Path, home: Home, *, prefers_local_tags: bool = False) -> Path:
    """After a change to a folder, which stands whether or not MLflow and Optuna answer."""
    try:
        return _reconcile(folder, home, prefers_local_tags=prefers_local_tags)[0]
    except Exception as error:
        logging.getLogger("rltrack").warning(
            "Warning: MLflow or Optuna is behind. `rltrack sync` will bring it up to date. (%s)",
            "The disk is full." if is_disk_full(error) else describe(error)[:200],
        )
        return folder


def after_resume(name: str, home: Home) -> str:
    """Restore it if it is deleted in MLflow, and leave out its deleted seeds. Returns its name."""
    folder = home.find(name)
    if _has_unsent_training(folder, home) or needs_reaggregating(folder):
        for moved, outcome in _reconcile_all([folder], home).values():
            name = moves.name_of(moved)
            if changes := "; ".join(outcome.problems) or outcome.state:
                logging.getLogger("rltrack").warning("%s: %s", name, changes)
    return name


def _reconcile_all(folders: Sequence[Path], home: Home) -> dict[Path, tuple[Path, Outcome]]:
    """For each that needed it, where it now is and what came of it."""
    destination = existing_store_name(home.path)
    links = {folder: links_under(folder, destination) for folder in folders}
    every, known = [link for own in links.values() for link in own.values()], {}
    with suppress(Exception):  # sending has the same trouble, and reports it for each run
        known = read_logged_runs(home.path, every)
    results = {}
    for folder, own in links.items():
        try:
            if _Reconciler.of(folder, home, own, known).is_needed():
                with moves.editing(home):
                    moved, changes = _reconcile(folder, home)
                results[folder] = moved, Outcome(state="; ".join(changes))
        except Exception as error:
            problem = str(error) if isinstance(error, InputError) else describe(error)
            results[folder] = folder, Outcome([problem])
    return results


def _reconcile(
    folder: Path, home: Home, *, prefers_local_tags: bool = False
) -> tuple[Path, list[str]]:
    """Where the folder now is, and what MLflow has changed of it. Call it while `moves.editing`."""
    has_record = not moves.is_trashed(folder) and is_started(folder)
    is_outdated = has_record and not has_current_identity(RunRecord.read(folder))
    if is_outdated and not home.is_held(folder.name):
        with home.hold(folder.name):  # or a copy would change its original's runs
            update_identity(folder)
    links = links_under(folder, existing_store_name(home.path))
    logged = read_logged_runs(home.path, list(links.values()))
    reconciler = _Reconciler.of(folder, home, links, logged)
    reconciler.prefers_local_tags = prefers_local_tags
    changes = list(reconciler.run()) if reconciler.is_needed() else []
    if reconciler.has_more_to_send:
        changes += backfill([reconciler.folder.name], home)[reconciler.folder.name].problems
    return reconciler.folder, changes


@dataclass
class _Reconciler:
    """Makes one top-level run and MLflow agree on its name, tags, note and deletion."""

    folder: Path
    home: Home
    labels: Labels
    logged: dict[str, LoggedRun]
    """By the part's path in the folder."""
    is_first: bool
    """Whether they have yet to agree on anything, as when the run is new to this store."""
    prefers_local_tags: bool = False
    """Whether a tag that has changed on both sides is known to have changed here last."""
    has_more_to_send: bool = False

    @classmethod
    def of(
        cls,
        folder: Path,
        home: Home,
        links: Mapping[str, Link],
        known: Mapping[str, LoggedRun],
    ) -> Self:
        ids = {part: link["run_id"] for part, link in links.items()}
        logged = {part: known[run_id] for part, run_id in ids.items() if run_id in known}
        labels = Labels.read(folder)
        return cls(folder, home, labels, logged, ids.get(TOP) not in labels.agreed)

    def is_needed(self) -> bool:
        if self.labels.optuna_is_behind or not (top := self.logged.get(TOP)):
            return self.labels.optuna_is_behind
        if not moves.is_trashed(self.folder) == top.is_deleted == self._agreed.is_deleted:
            return True
        return not top.is_deleted and not (
            top.title == top.name
            and all(map(self._agrees, self._active_parts()))
            and self.labels.deleted_parts == self._deleted_parts()
            and not needs_reaggregating(self.folder)
        )

    def run(self) -> Iterator[str]:
        """Yields a line on each change that came from MLflow."""
        if top := self.logged.get(TOP):
            yield from self._reconcile_deletion(top)
            if not moves.is_trashed(self.folder) and not self.logged[TOP].is_deleted:
                yield from self._reconcile_deleted_parts()
                for part in self._active_parts():
                    yield from self._reconcile_labels(part)
                self.labels.write(self.folder)
                yield from self._reconcile_name(self.logged[TOP])
                self.has_more_to_send |= reaggregate(self.folder, self.home)
        if self.labels.optuna_is_behind:
            from rltrack.tuning.storage import follow_folder

            name, is_trashed = moves.name_of(self.folder), moves.is_trashed(self.folder)
            follow_folder(self.folder, self.home, name, is_trashed=is_trashed)
            self.labels.optuna_is_behind = False
            self.labels.write(self.folder)

    @property
    def _agreed(self) -> Agreed:
        return self.labels.agreed.setdefault(self.logged[TOP].run_id, Agreed())

    @cached_property
    def _editor(self) -> RunEditor:
        return RunEditor(self.home.path)

    def _agrees(self, part: str) -> bool:
        logged, ours = self.logged[part], self.labels.of(part)
        return (
            self.folder.name == logged.name
            and ours.tags == logged.tags == self.labels.agreed.get(logged.run_id, Agreed()).tags
            and ours.note == logged.note
        )

    def _reconcile_deletion(self, top: LoggedRun) -> Iterator[str]:
        is_kept = top.is_deleted and not moves.is_trashed(self.folder)
        if is_kept and _has_unsent_training(self.folder, self.home):
            self._agreed.is_deleted = self.has_more_to_send = True
            self.labels.write(self.folder)
            yield "it has trained since it was deleted in MLflow, so it is restored there"
        if moves.is_trashed(self.folder) == self._agreed.is_deleted:
            if top.is_deleted == self._agreed.is_deleted:
                return
            try:
                self._follow_deletion(top)
            except InputError as error:
                yield f"{'deleted' if top.is_deleted else 'restored'} in MLflow only: {error}"
                return
            yield (
                "deleted in MLflow, so it is in the trash"
                if top.is_deleted
                else "restored in MLflow"
            )
        is_trashed = moves.is_trashed(self.folder)
        for part in self.logged:
            self._set_deleted(part, is_deleted=is_trashed or part in self.labels.deleted_parts)
        self._agreed.is_deleted = is_trashed
        self.labels.write(self.folder)

    def _set_deleted(self, part: str, *, is_deleted: bool) -> None:
        if (logged := self.logged.get(part)) and logged.is_deleted != is_deleted:
            self._editor.set_deleted(logged, is_deleted=is_deleted)
            self.logged[part] = replace(logged, is_deleted=is_deleted)

    def _follow_deletion(self, top: LoggedRun) -> None:
        if top.is_deleted:
            self._moved(moves.move_to_trash(self.folder, self.home))
        else:
            self._moved(moves.move_from_trash(self.folder, moves.name_of(self.folder), self.home))

    def _reconcile_deleted_parts(self) -> Iterator[str]:
        for part in self.labels.deleted_parts if self.is_first else ():
            self._set_deleted(part, is_deleted=True)
        if (deleted := self._deleted_parts()) != self.labels.deleted_parts:
            self.labels.deleted_parts = deleted
            is_study = (self.folder / TRIALS).exists()
            effect = "but still part of the study's result" if is_study else "and no longer counted"
            yield f"deleted in MLflow, {effect}: {', '.join(deleted) or 'nothing'}"

    def _reconcile_labels(self, part: str) -> Iterator[str]:
        logged, ours = self.logged[part], self.labels.of(part)
        agreed = self.labels.agreed.get(logged.run_id, Agreed())
        whose = "its" if part == TOP else f"{part}'s"
        tags, overwritten = {}, []
        for key in ours.tags | logged.tags:
            here, there, before = ours.tags.get(key), logged.tags.get(key), agreed.tags.get(key)
            is_ours = here != before and (there in (before, None) or self.prefers_local_tags)
            if (value := here if is_ours else there) is not None:
                tags[key] = value
            if here not in (before, value, None):
                overwritten.append(f"{key}={here}")
        if tags != logged.tags:
            self._editor.set_user_tags(logged, tags)
        if ours.note != logged.note:
            self._editor.set_note(logged, ours.note)
        if tags != ours.tags:
            instead = f", in place of {', '.join(overwritten)}" if overwritten else ""
            yield f"{whose} tags were changed in MLflow{instead}"
        ours.tags = agreed.tags = tags
        if tags or part == TOP:
            self.labels.agreed[logged.run_id] = agreed

    def _reconcile_name(self, top: LoggedRun) -> Iterator[str]:
        if self.folder.name == top.name != top.title:
            try:
                self._moved(moves.move_to_name(self.folder, top.title, self.home))
            except InputError as error:
                yield f"renamed in MLflow only: {error}"
            else:
                yield f"renamed in MLflow from {top.name}"
        for part in reversed(self._active_parts()):  # the top last
            if (logged := self.logged[part]).name != self.folder.name:
                run = RunRecord.read(self.folder / part).info
                self._editor.set_name(logged, run, self.folder.name)

    def _moved(self, folder: Path) -> None:
        self.folder, self.labels = folder, Labels.read(folder)

    def _deleted_parts(self) -> list[str]:
        return [part for part, one in self.logged.items() if one.is_deleted]

    def _active_parts(self) -> list[str]:
        return [part for part, one in self.logged.items() if not one.is_deleted]


def _has_unsent_training(folder: Path, home: Home) -> bool:
    """Whether it was resumed, or has finished, since it was last sent to MLflow."""
    if not read_link(folder, home.path):
        return False
    if not (cursor := LoggerTarget(_MLFLOW, home.path).cursor_in(folder)).exists():
        return False
    events = [event for event, _ in Journal(folder).read(Cursor.read(cursor).reached)]
    # A run that has died is started again only to be closed, which begins with its log.
    return any(event.get("status") == "FINISHED" for event in events) or any(
        one["event"] == "start" and following["event"] != "artifact"
        for one, following in pairwise(events)
    )
