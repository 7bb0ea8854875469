"""Bringing a run's name, tags, note and deletion into step with MLflow's, in both directions.

The side that differs from what they last agreed on has changed, and the other follows. The
agreement is written last, so an exchange that is cut off is completed by the next.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rltrack.errors import InputError
from rltrack.notebook import moves
from rltrack.store.home import Home
from rltrack.store.labels import Agreed, Labels
from rltrack.store.mlflow_labels import Shown, read_shown, show_name, show_note, show_tags
from rltrack.store.mlflow_store import MlflowStore, destination_in_use, read_links, title_of
from rltrack.store.reader import RECORD, RunReader, child_folders
from rltrack.tracking.identity import is_settled, settle_identity

if TYPE_CHECKING:
    from mlflow import MlflowClient

_TOP = "."


def links_under(folder: Path, destination: str) -> dict[str, Mapping[str, str]]:
    """The MLflow ids of a run and its parts, by their paths in its folder. Parents come first."""

    def walk(place: Path) -> Iterator[Path]:
        yield place
        for child in child_folders(place):
            yield from walk(child)

    links = {place: read_links(place).get(destination) for place in walk(folder)}
    return {place.relative_to(folder).as_posix(): link for place, link in links.items() if link}


@dataclass
class Exchange:
    folder: Path
    home: Home
    labels: Labels
    shown: dict[str, Shown]
    """By the part's path in the folder."""
    is_first: bool
    """Whether they have yet to agree on anything, as when the run is new to this store."""

    @classmethod
    def of(
        cls,
        folder: Path,
        home: Home,
        links: Mapping[str, Mapping[str, str]],
        known: Mapping[str, Shown],
    ) -> Self:
        ids = {part: link["run_id"] for part, link in links.items()}
        shown = {part: known[run_id] for part, run_id in ids.items() if run_id in known}
        labels = Labels.read(folder)
        return cls(folder, home, labels, shown, ids.get(_TOP) not in labels.agreed)

    def is_needed(self) -> bool:
        if self.labels.optuna_is_behind or not (top := self.shown.get(_TOP)):
            return self.labels.optuna_is_behind
        if not moves.is_trashed(self.folder) == top.is_deleted == self._agreed.is_deleted:
            return True
        return not top.is_deleted and not (
            self.folder.name == top.name == top.title
            and self.labels.tags == top.tags == self._agreed.tags
            and self.labels.note == top.note
            and self.labels.deleted_parts == self._deleted_parts()
        )

    def carry_out(self) -> Iterator[str]:
        """Yields what it has taken over from MLflow."""
        if top := self.shown.get(_TOP):
            yield from self._exchange_deletion(top)
            if not moves.is_trashed(self.folder) and not self.shown[_TOP].is_deleted:
                yield from self._exchange_labels(self.shown[_TOP])
                yield from self._exchange_name(self.shown[_TOP])
        if self.labels.optuna_is_behind:
            from rltrack.notebook.optuna_studies import follow_folder

            follow_folder(self.folder, self.home)
            self.labels.optuna_is_behind = False
            self.labels.write(self.folder)

    @property
    def _agreed(self) -> Agreed:
        return self.labels.agreed.setdefault(self.shown[_TOP].run_id, Agreed())

    @cached_property
    def _client(self) -> "MlflowClient":
        return MlflowStore(self.home.path).client

    def _exchange_deletion(self, top: Shown) -> Iterator[str]:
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
            (self._client.delete_run if is_deleted else self._client.restore_run)(shown.run_id)
            self.shown[part] = replace(shown, is_deleted=is_deleted)

    def _follow_deletion(self, top: Shown) -> None:
        if top.is_deleted:
            self._moved(moves.move_to_trash(self.folder, self.home))
        else:
            self._moved(moves.move_from_trash(self.folder, moves.name_of(self.folder), self.home))

    def _exchange_labels(self, top: Shown) -> Iterator[str]:
        for part in self.labels.deleted_parts if self.is_first else ():
            self._set_deleted(part, is_deleted=True)
        ours, agreed = self.labels.tags, self._agreed.tags
        chosen = {
            key: (top.tags if ours.get(key) == agreed.get(key) else ours).get(key)
            for key in ours | top.tags
        }
        tags = {key: value for key, value in chosen.items() if value is not None}
        if tags != top.tags:
            show_tags(self._client, top, tags)
        if self.labels.note != top.note:
            show_note(self._client, top, self.labels.note)
        if tags != ours:
            yield "its tags were changed in MLflow"
        if (deleted := self._deleted_parts()) != self.labels.deleted_parts:
            yield f"deleted in MLflow, and no longer counted: {', '.join(deleted) or 'nothing'}"
        self.labels.tags = self._agreed.tags = tags
        self.labels.deleted_parts = deleted
        self.labels.write(self.folder)

    def _exchange_name(self, top: Shown) -> Iterator[str]:
        if self.folder.name == top.name == top.title:
            return
        if self.folder.name == top.name:
            try:
                self._moved(moves.move_to_name(self.folder, top.title, self.home))
            except InputError as error:
                yield f"renamed in MLflow only: {error}"
                return
            yield f"renamed in MLflow from {top.name}"
        for run in reversed(RunReader.read(self.folder).family()):  # the top last
            shown = self.shown.get(run.folder.relative_to(self.folder).as_posix())
            if shown and not shown.is_deleted:
                show_name(self._client, shown.run_id, self.folder.name, title_of(run.info))

    def _moved(self, folder: Path) -> None:
        self.folder, self.labels = folder, Labels.read(folder)

    def _deleted_parts(self) -> list[str]:
        return [part for part, one in self.shown.items() if one.is_deleted]


def exchange(folder: Path, home: Home) -> tuple[Path, list[str]]:
    """Where the folder now is, and what MLflow has changed of it. Call it while `editing`."""
    is_started = not moves.is_trashed(folder) and (folder / RECORD).exists()
    if is_started and not is_settled(RunReader.read(folder)) and not home.is_held(folder.name):
        with home.hold(folder.name):  # or a copy would speak for its original
            settle_identity(folder)
    links = links_under(folder, destination_in_use(home.path))
    made = Exchange.of(folder, home, links, read_shown(home.path, list(links.values())))
    news = list(made.carry_out()) if made.is_needed() else []
    return made.folder, news
