"""`sync`: sending loggers what they have missed, and taking over what users did in MLflow's UI."""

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
from rltrack.integrations.mlflow.store import (
    existing_store_name,
    links_under,
    read_link,
)
from rltrack.manage import moves
from rltrack.manage.recounting import needs_recount, recount
from rltrack.storage.home import Home
from rltrack.storage.journal import Journal
from rltrack.storage.labels import TOP, Agreed, Labels
from rltrack.storage.record import TRIALS, RunRecord, is_started
from rltrack.tracking.repair import is_settled, settle_identity
from rltrack.tracking.shipping import Cursor, Recipient
from rltrack.tracking.sync import Outcome, sync_runs

# Bringing a run's name, tags, note and deletion into step with MLflow's, in both directions. The
# side that differs from what they last agreed on has changed, and the other follows. The agreement
# is written last, so an exchange that is cut off is completed by the next.


_MLFLOW = Component(name="mlflow")


def has_unseen_training(folder: Path, home: Home) -> bool:
    """Whether it was resumed, or has finished, since MLflow last took anything of it."""
    if not read_link(folder, home.path):
        return False
    if not (cursor := Recipient(_MLFLOW, home.path).cursor_in(folder)).exists():
        return False
    events = [event for event, _ in Journal(folder).read(Cursor.read(cursor).reached)]
    # A run that has died is started again only to be closed, which begins with its log.
    return any(event.get("status") == "FINISHED" for event in events) or any(
        one["event"] == "start" and following["event"] != "artifact"
        for one, following in pairwise(events)
    )


@dataclass
class Exchange:
    folder: Path
    home: Home
    labels: Labels
    shown: dict[str, LoggedRun]
    """By the part's path in the folder."""
    is_first: bool
    """Whether they have yet to agree on anything, as when the run is new to this store."""
    is_just_labelled: bool = False
    """Whether a tag that has changed on both sides is known to have changed here last."""
    has_more_to_send: bool = False

    @classmethod
    def of(
        cls,
        folder: Path,
        home: Home,
        links: Mapping[str, Mapping[str, str]],
        known: Mapping[str, LoggedRun],
    ) -> Self:
        ids = {part: link["run_id"] for part, link in links.items()}
        shown = {part: known[run_id] for part, run_id in ids.items() if run_id in known}
        labels = Labels.read(folder)
        return cls(folder, home, labels, shown, ids.get(TOP) not in labels.agreed)

    def is_needed(self) -> bool:
        if self.labels.optuna_is_behind or not (top := self.shown.get(TOP)):
            return self.labels.optuna_is_behind
        if not moves.is_trashed(self.folder) == top.is_deleted == self._agreed.is_deleted:
            return True
        return not top.is_deleted and not (
            top.title == top.name
            and all(map(self._is_in_step, self._active_parts()))
            and self.labels.deleted_parts == self._deleted_parts()
            and not needs_recount(self.folder)
        )

    def carry_out(self) -> Iterator[str]:
        """Yields what it has taken over from MLflow."""
        if top := self.shown.get(TOP):
            yield from self._exchange_deletion(top)
            if not moves.is_trashed(self.folder) and not self.shown[TOP].is_deleted:
                yield from self._exchange_deleted_parts()
                for part in self._active_parts():
                    yield from self._exchange_labels(part)
                self.labels.write(self.folder)
                yield from self._exchange_name(self.shown[TOP])
                self.has_more_to_send |= recount(self.folder, self.home)
        if self.labels.optuna_is_behind:
            from rltrack.manage.optuna_studies import follow_folder

            follow_folder(self.folder, self.home)
            self.labels.optuna_is_behind = False
            self.labels.write(self.folder)

    @property
    def _agreed(self) -> Agreed:
        return self.labels.agreed.setdefault(self.shown[TOP].run_id, Agreed())

    @cached_property
    def _editor(self) -> RunEditor:
        return RunEditor(self.home.path)

    def _is_in_step(self, part: str) -> bool:
        shown, ours = self.shown[part], self.labels.of(part)
        return (
            self.folder.name == shown.name
            and ours.tags == shown.tags == self.labels.agreed.get(shown.run_id, Agreed()).tags
            and ours.note == shown.note
        )

    def _exchange_deletion(self, top: LoggedRun) -> Iterator[str]:
        is_kept = top.is_deleted and not moves.is_trashed(self.folder)
        if is_kept and has_unseen_training(self.folder, self.home):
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
        for part in self.shown:
            self._set_deleted(part, is_deleted=is_trashed or part in self.labels.deleted_parts)
        self._agreed.is_deleted = is_trashed
        self.labels.write(self.folder)

    def _set_deleted(self, part: str, *, is_deleted: bool) -> None:
        if (shown := self.shown.get(part)) and shown.is_deleted != is_deleted:
            self._editor.set_deleted(shown, is_deleted=is_deleted)
            self.shown[part] = replace(shown, is_deleted=is_deleted)

    def _follow_deletion(self, top: LoggedRun) -> None:
        if top.is_deleted:
            self._moved(moves.move_to_trash(self.folder, self.home))
        else:
            self._moved(moves.move_from_trash(self.folder, moves.name_of(self.folder), self.home))

    def _exchange_deleted_parts(self) -> Iterator[str]:
        for part in self.labels.deleted_parts if self.is_first else ():
            self._set_deleted(part, is_deleted=True)
        if (deleted := self._deleted_parts()) != self.labels.deleted_parts:
            self.labels.deleted_parts = deleted
            is_study = (self.folder / TRIALS).exists()
            effect = "but still part of the study's result" if is_study else "and no longer counted"
            yield f"deleted in MLflow, {effect}: {', '.join(deleted) or 'nothing'}"

    def _exchange_labels(self, part: str) -> Iterator[str]:
        shown, ours = self.shown[part], self.labels.of(part)
        agreed = self.labels.agreed.get(shown.run_id, Agreed())
        whose = "its" if part == TOP else f"{part}'s"
        tags, overruled = {}, []
        for key in ours.tags | shown.tags:
            here, there, before = ours.tags.get(key), shown.tags.get(key), agreed.tags.get(key)
            is_ours = here != before and (there in (before, None) or self.is_just_labelled)
            if (value := here if is_ours else there) is not None:
                tags[key] = value
            if here not in (before, value, None):
                overruled.append(f"{key}={here}")
        if tags != shown.tags:
            self._editor.set_user_tags(shown, tags)
        if ours.note != shown.note:
            self._editor.set_note(shown, ours.note)
        if tags != ours.tags:
            instead = f", in place of {', '.join(overruled)}" if overruled else ""
            yield f"{whose} tags were changed in MLflow{instead}"
        ours.tags = agreed.tags = tags
        if tags or part == TOP:
            self.labels.agreed[shown.run_id] = agreed

    def _exchange_name(self, top: LoggedRun) -> Iterator[str]:
        if self.folder.name == top.name != top.title:
            try:
                self._moved(moves.move_to_name(self.folder, top.title, self.home))
            except InputError as error:
                yield f"renamed in MLflow only: {error}"
            else:
                yield f"renamed in MLflow from {top.name}"
        for part in reversed(self._active_parts()):  # the top last
            if (shown := self.shown[part]).name != self.folder.name:
                run = RunRecord.read(self.folder / part).info
                self._editor.set_name(shown, run, self.folder.name)

    def _moved(self, folder: Path) -> None:
        self.folder, self.labels = folder, Labels.read(folder)

    def _deleted_parts(self) -> list[str]:
        return [part for part, one in self.shown.items() if one.is_deleted]

    def _active_parts(self) -> list[str]:
        return [part for part, one in self.shown.items() if not one.is_deleted]


def exchange(folder: Path, home: Home, *, is_just_labelled: bool = False) -> tuple[Path, list[str]]:
    """Where the folder now is, and what MLflow has changed of it. Call it while `editing`."""
    has_started = not moves.is_trashed(folder) and is_started(folder)
    if has_started and not is_settled(RunRecord.read(folder)) and not home.is_held(folder.name):
        with home.hold(folder.name):  # or a copy would speak for its original
            settle_identity(folder)
    links = links_under(folder, existing_store_name(home.path))
    made = Exchange.of(folder, home, links, read_logged_runs(home.path, list(links.values())))
    made.is_just_labelled = is_just_labelled
    news = list(made.carry_out()) if made.is_needed() else []
    if made.has_more_to_send:
        news += sync_runs([made.folder.name], home)[made.folder.name].problems
    return made.folder, news


def sync(name: str | None = None, *, home: str | Path | None = None) -> dict[str, Outcome]:
    """Of one run or of all. Each outcome has a `state` and a list of `problems`."""
    place = Home(home)
    removed = [one for one in moves.trashed(place) if name in (None, moves.name_of(one))]
    of_removed = _exchange_all(removed, place)
    names = place.names() if name is None else [name] if place.has(name) else []
    if name and not (names or removed):
        place.find(name)
    outcomes = sync_runs([place.folder(one).name for one in names] if name else names, place)
    of_others = _exchange_all([place.path / "runs" / one for one in outcomes], place)
    for folder, (moved, news) in (of_removed | of_others).items():
        # A run in the trash may share its name with one that is not.
        outcome = outcomes.pop(folder.name, None) or outcomes.get(moved.name, Outcome())
        if moves.is_trashed(moved) and not moves.is_trashed(folder):
            outcome = Outcome()
        problems = outcome.problems or news.problems
        key = moved.name if moves.name_of(moved) in outcomes else moves.name_of(moved)
        outcomes[key] = Outcome(problems, news.state or outcome.state)
    return outcomes


def tell_stores(folder: Path, home: Home, *, is_just_labelled: bool = False) -> Path:
    """After a change to a folder, which stands whether or not MLflow and Optuna answer."""
    try:
        return exchange(folder, home, is_just_labelled=is_just_labelled)[0]
    except Exception as error:
        logging.getLogger("rltrack").warning(
            "Warning: MLflow or Optuna is behind. `rltrack sync` will bring it up to date. (%s)",
            "The disk is full." if is_disk_full(error) else describe(error)[:200],
        )
        return folder


def after_resume(name: str, home: Home) -> str:
    """Restore it if it is in MLflow's bin, and leave out its deleted seeds. Returns its name."""
    folder = home.find(name)
    if has_unseen_training(folder, home) or needs_recount(folder):
        for moved, outcome in _exchange_all([folder], home).values():
            name = moves.name_of(moved)
            if news := "; ".join(outcome.problems) or outcome.state:
                logging.getLogger("rltrack").warning("%s: %s", name, news)
    return name


def _exchange_all(folders: Sequence[Path], home: Home) -> dict[Path, tuple[Path, Outcome]]:
    """For each that needed it, where it now is and what came of it."""
    destination = existing_store_name(home.path)
    links = {folder: links_under(folder, destination) for folder in folders}
    known = {}
    with suppress(Exception):  # sending has the same trouble, and reports it for each run
        known = read_logged_runs(
            home.path, [link for own in links.values() for link in own.values()]
        )
    results = {}
    for folder, own in links.items():
        try:
            if Exchange.of(folder, home, own, known).is_needed():
                with moves.editing(home):
                    moved, news = exchange(folder, home)
                results[folder] = moved, Outcome(state="; ".join(news))
        except Exception as error:
            problem = str(error) if isinstance(error, InputError) else describe(error)
            results[folder] = folder, Outcome([problem])
    return results
