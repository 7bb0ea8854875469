"""Opening MLflow, and finding a run's counterpart in it."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from rltrack.errors import InputError
from rltrack.plugin.logger import RunInfo
from rltrack.redaction import without_passwords
from rltrack.store.files import read_json, share_file, write_json
from rltrack.store.home import Home
from rltrack.store.mlflow_embedded import (
    claim_id,
    delete_points,
    is_embedded,
    open_embedded,
    read_id,
)
from rltrack.store.mlflow_replace import PARENT, UID, copy_without

MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # MLflow would wait minutes for a server that is down. The journal lets us try again later.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
}
LINKS = "mlflow.json"


class MlflowStore:
    """The server in MLFLOW_TRACKING_URI if that is set, or else the home folder's own store."""

    def __init__(self, home: str | Path | None = None) -> None:
        configure_mlflow()
        from mlflow import MlflowClient

        self._home = Home(home).path
        self.uri = store_uri(self._home)
        self.client: MlflowClient = MlflowClient(self.uri)

    @staticmethod
    def destination(home: str | Path | None = None) -> str:
        """A name for the store in use, which holds no password and survives a move of the home."""
        path = Home(home).path
        return without_passwords(external_uri(path) or claim_id(path))

    def run_id(self, run: RunInfo) -> str:
        """The id of `run` in this store, where it is created if need be. Its parent must exist."""
        if link := read_links(run.folder).get(self.destination(self._home)):
            return link["run_id"]
        experiment_id = self._experiment_id(run.experiment)
        # An attempt that was cut off may have got through, and a link may have been lost.
        found = self.client.search_runs([experiment_id], f"tags.`{UID}` = '{run.uid}'")
        run_id = found[0].info.run_id if found else self._create_run(run, experiment_id)
        self._link(run, run_id=run_id, experiment_id=experiment_id)
        return run_id

    def log_artifact(self, run_id: str, path: Path, name: str) -> None:
        """In the home's own store it is a hard link, if the file system has them."""
        if shares_disk(name) and not external_uri(self._home):
            own = self._home / "artifacts" / run_id / "artifacts"
            if self.client.get_run(run_id).info.artifact_uri == own.as_uri():
                with suppress(OSError):
                    return share_file(path, own / name)
        folder = str(PurePosixPath(name).parent)
        return self.client.log_artifact(run_id, str(path), None if folder == "." else folder)

    def retract(self, run: RunInfo, steps: Mapping[str, int]) -> str:
        """Remove each metric's points from its step on. Returns the run's id, new on a server."""
        run_id = self.run_id(run)
        if not external_uri(self._home):
            delete_points(self._home, run_id, steps)
        elif copy := copy_without(self.client, run_id, steps):
            self._link(run, run_id=copy)
            self.client.delete_run(run_id)
            return copy
        return run_id

    def _link(self, run: RunInfo, **ids: str) -> None:
        links, destination = read_links(run.folder), self.destination(self._home)
        links[destination] = links.get(destination, {}) | ids
        write_json(run.folder / LINKS, {"stores": links})

    def _create_run(self, run: RunInfo, experiment_id: str) -> str:
        tags = {
            **run.tags,
            UID: run.uid,
            "rltrack.kind": run.kind,
            "mlflow.note.content": run.description,
        }
        if run.parent:
            tags[PARENT] = self.run_id(run.parent)
        start_time = int(run.start_time * 1000)
        return self.client.create_run(experiment_id, start_time, tags, title_of(run)).info.run_id

    def _experiment_id(self, name: str) -> str:
        from mlflow.exceptions import MlflowException

        if self.client.get_experiment_by_name(name) is None:
            try:
                return self.client.create_experiment(name, self._artifact_location())
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another process came first
                    raise
        experiment = self.client.get_experiment_by_name(name)
        assert experiment
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"MLflow's experiment {name!r} is deleted. Restore it with `mlflow experiments "
                f"restore -x {experiment.experiment_id}`, or choose another with --experiment."
            )
        return experiment.experiment_id

    def _artifact_location(self) -> str | None:
        # Without a server to choose, MLflow would put artifacts in the working folder.
        has_server = self.uri.startswith(("http:", "https:", "databricks"))
        return None if has_server else (self._home / "artifacts").as_uri()


def shares_disk(artifact: str) -> bool:
    """A model may be registered, so its files must outlast any change to the run's."""
    return not artifact.startswith("model/")


def configure_mlflow() -> None:
    """Call before MLflow is imported."""
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    # It prints a traceback for each database error that it raises, as on a full disk.
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


def external_uri(home: Path) -> str | None:
    # mlflow.set_tracking_uri sets the variable too, as a user must to read the home's own store.
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    return uri if uri and not is_embedded(uri, home) else None


def store_uri(home: Path) -> str:
    configure_mlflow()
    return external_uri(home) or open_embedded(home)


def destination_in_use(home: Path) -> str:
    """Like `MlflowStore.destination`, but empty rather than name a store that is yet to be made."""
    return without_passwords(external_uri(home) or read_id(home) or "")


def forget_link(folder: Path, destination: str) -> None:
    links = read_links(folder)
    if links.pop(destination, None):
        write_json(folder / LINKS, {"stores": links})


def read_link(folder: Path, home: Path) -> Mapping[str, str]:
    """A run's `run_id` and `experiment_id` in the store in use; empty until it arrives there."""
    return read_links(folder).get(destination_in_use(home), {})


def title_of(run: RunInfo) -> str:
    """MLflow's table shows only the start of a name, so a child's own part goes first."""
    if not run.parent:
        return run.name
    return f"{run.name.removeprefix(f'{run.parent.name} ')} ({run.parent.name})"


def read_links(folder: Path) -> dict[str, dict[str, str]]:
    """Those that can be read. Any other is found again by the run's uid."""
    try:
        return {
            store: link
            for store, link in read_json(folder / LINKS)["stores"].items()
            if link and all(isinstance(link[key], str) for key in ("run_id", "experiment_id"))
        }
    except (OSError, InputError, KeyError, TypeError, AttributeError):
        return {}
