"""Opening MLflow, and finding a run's counterpart in it."""

import logging
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from rltrack.core.logger import RunInfo
from rltrack.errors import InputError
from rltrack.integrations.mlflow.embedded import (
    claim_id,
    delete_points,
    is_embedded,
    open_embedded,
    read_id,
    update_params,
)
from rltrack.integrations.mlflow.models import (
    MODEL,
    log_as_artifact,
    log_as_model,
    mark_as_model,
    read_model,
)
from rltrack.integrations.mlflow.pages import DESCRIPTION, describe_run
from rltrack.integrations.mlflow.replace import PARENT, UID, copy_without
from rltrack.redaction import without_passwords
from rltrack.storage.files import read_json, share_file, write_json
from rltrack.storage.home import Home
from rltrack.storage.journal import Journal

if TYPE_CHECKING:
    from mlflow import MlflowClient

MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
}
LINKS = "mlflow.json"
_MOST_PARAMS_AT_ONCE = 100


class MlflowStore:
    """The server in MLFLOW_TRACKING_URI if that is set, or else the home folder's own store."""

    def __init__(self, home: str | Path | None = None) -> None:
        configure_mlflow()
        from rltrack.integrations.mlflow.client import ImpatientClient

        self._home = Home(home).path
        self.uri = store_uri(self._home)
        self.client: MlflowClient = ImpatientClient(self.uri)
        self._artifact_uris: dict[str, str | None] = {}  # asking takes longer than linking a file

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
        if not external_uri(self._home):
            own = self._home / "artifacts" / run_id / "artifacts"
            if run_id not in self._artifact_uris:
                self._artifact_uris[run_id] = self.client.get_run(run_id).info.artifact_uri
            if self._artifact_uris[run_id] == own.as_uri():
                with suppress(OSError):
                    return share_file(path, own / name)
        folder = str(PurePosixPath(name).parent)
        return self.client.log_artifact(run_id, str(path), None if folder == "." else folder)

    def log_params(self, run_id: str, params: Mapping[str, str]) -> None:
        """A server keeps a param's first value, such as `steps` from before an extension."""
        from mlflow.entities import Param

        held = self.client.get_run(run_id).data.params
        new = [Param(key, value) for key, value in params.items() if key not in held]
        for first in range(0, len(new), _MOST_PARAMS_AT_ONCE):
            batch = new[first : first + _MOST_PARAMS_AT_ONCE]
            self.client.log_batch(run_id, params=batch, synchronous=True)
        changed = {key: value for key, value in params.items() if held.get(key, value) != value}
        if changed and not external_uri(self._home):
            update_params(self._home, run_id, changed)

    def log_model(self, run: RunInfo) -> None:
        """The run's present model, unless that is there already. Earlier ones stay as they are."""
        run_id = self.run_id(run)
        with TemporaryDirectory() as scratch:
            copy = shutil.copytree(run.folder / MODEL, Path(scratch, MODEL))
            ids = {"model_uuid": str(read_model(copy).model_uuid)}
            if run.kind == "study":  # its `model_uri` has no signature, and takes any numbers
                ids["model_path"] = log_as_artifact(self.client, run_id, copy)
                mark_as_model(self.client, run_id, ids["model_path"], copy)
            self._link(run, **ids, model_id=log_as_model(self.client, run_id, copy))

    def describe(self, run: RunInfo, text: str) -> None:
        """What a user has written in the description stays."""
        describe_run(self.client, self.run_id(run), run, text)

    def begin(self, run: RunInfo) -> None:
        """What is added to a run that has ended, such as an ablation, leaves it ended."""
        run_id, status = self.run_id(run), read_json(run.folder / "record.json")["status"]
        if status != "RUNNING":
            status = self.client.get_run(run_id).info.status
        # Either way this raises for a deleted run, before any of its journal counts as delivered.
        self.client.update_run(run_id, status=status)

    def end(self, run: RunInfo, status: str) -> None:
        """At the time when it really ended, however late this is."""
        end_time = max(Journal(run.folder).last_time(), run.start_time)
        self.client.set_terminated(self.run_id(run), status, int(end_time * 1000))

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
            DESCRIPTION: run.description,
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
    return not artifact.startswith(f"{MODEL}/")


def is_about_deleted_run(error: Exception) -> bool:
    """MLflow has no code of its own for a write to a run in its bin."""
    return bool(re.search(r"The run \w+ must be in the 'active' state", str(error)))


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
