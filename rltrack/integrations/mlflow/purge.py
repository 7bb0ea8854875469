"""Deleting a run from the home's own store for good. On a server, `mlflow gc` does that."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from rltrack.integrations.mlflow import embedded
from rltrack.integrations.mlflow.models import MODEL
from rltrack.integrations.mlflow.store import (
    configure_mlflow,
    external_uri,
    links_under,
    open_client,
    store_name,
)


def purge_run(folder: Path, home: Path) -> None:
    """With its descendants, their logged models and all their artifacts."""
    for artifacts in artifact_folders(folder, home):
        shutil.rmtree(artifacts, ignore_errors=True)
    if run_ids := _run_ids(folder, home):
        configure_mlflow()
        embedded.hard_delete(home, run_ids, _model_ids(run_ids, home))


def artifact_folders(folder: Path, home: Path) -> list[Path]:
    """Those that `purge_run` would delete."""
    artifacts, run_ids = home / embedded.ARTIFACTS, _run_ids(folder, home)
    models = [artifacts / "models" / model for model in _model_ids(run_ids, home)]
    return [*(artifacts / run_id for run_id in run_ids), *models]


def artifact_copies(folder: Path, home: Path) -> Iterator[tuple[Path, Path]]:
    """Where each of a run's artifacts came from, and the artifact, if the two may be one file."""
    for part, link in links_under(folder, embedded.read_id(home) or "").items():
        artifacts = embedded.artifacts_of(home, link["run_id"])
        for copy in artifacts.rglob("*"):
            name = copy.relative_to(artifacts).as_posix()
            # A model may be registered, so its files must outlast any change to the run's.
            if not name.startswith(f"{MODEL}/"):
                yield folder / part / name, copy


class ModelRegistry:
    """The registered models of the home's own store, and of the server that is in use."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._by_store: dict[str, dict[str, str]] = {}

    def versions_that_use(self, folder: Path) -> list[str]:
        """Each like `'walker' (version 2)`."""
        server = external_uri(self._home) and store_name(self._home)
        versions: list[str] = []
        for store in filter(None, {embedded.read_id(self._home), server}):
            for link in links_under(folder, store).values():
                if store not in self._by_store:
                    self._by_store[store] = (
                        self._on_server() if store == server else self._at_home()
                    )
                versions += filter(None, [self._by_store[store].get(link["run_id"])])
        return versions

    def _at_home(self) -> dict[str, str]:
        """With SQL, since opening the store may write to it, and the disk may be full."""
        run_of = embedded.read_logged_models(self._home).get
        return _versions_by_run(embedded.read_model_versions(self._home), run_of)

    def _on_server(self) -> dict[str, str]:
        client = open_client(self._home)
        page = client.search_model_versions()
        versions = list(page)
        while page.token:
            page = client.search_model_versions(page_token=page.token)
            versions += page
        rows = ((one.name, one.version, one.run_id, one.source) for one in versions)
        return _versions_by_run(rows, lambda model: client.get_logged_model(model).source_run_id)


def _versions_by_run(rows: Iterable[Any], run_of: Callable[[str], str | None]) -> dict[str, str]:
    """`run_of` gives the run that logged a model, by the model's id."""
    versions = {}
    for name, number, run_id, source in rows:
        parts = str(source).split("/")  # runs:/ID/PATH, models:/m-ID, or a path with either
        owners = (run_of(part) for part in parts if part.startswith("m-") and len(part) == 34)
        for used in filter(None, [run_id or next(owners, None), *parts]):
            versions[used] = f"{name!r} (version {number})"
    return versions


def _run_ids(folder: Path, home: Path) -> list[str]:
    links = links_under(folder, embedded.read_id(home) or "").values()
    present = embedded.read_statuses(home)
    return [link["run_id"] for link in links if link["run_id"] in present]


def _model_ids(run_ids: list[str], home: Path) -> list[str]:
    return [model for model, run in embedded.read_logged_models(home).items() if run in run_ids]
