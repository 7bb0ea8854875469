"""The `mlflow` logger: it turns a run's journal into an MLflow run."""

import json
import math
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from PIL import Image

from rltrack.core.logger import Histogram, MediaLogger, Picture, Point, RunInfo
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.integrations.mlflow import embedded, images
from rltrack.integrations.mlflow.description import update_description
from rltrack.integrations.mlflow.models import MODEL, MODEL_FILE, upload_model
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION, LOGGED_IMAGES, PARENT
from rltrack.integrations.mlflow.runs import set_tags, title_of
from rltrack.integrations.mlflow.store import (
    external_uri,
    open_client,
    read_links,
    search_all,
    store_name,
    update_link,
)
from rltrack.integrations.mlflow.valid_keys import ValidKeys
from rltrack.storage.files import share_file
from rltrack.storage.journal import Journal
from rltrack.storage.record import EPISODES, has_ended

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

SECONDS_BETWEEN_SAMPLES = 10
_UNSENT_SAMPLES = "mlflow.unsent.jsonl"
_LONGEST_VALUE, _MOST_PARAMS_AT_ONCE = 5000, 100  # MLflow's limits


class MlflowLogger(MediaLogger):
    """Logs to the home folder's MLflow store, or to the server in MLFLOW_TRACKING_URI."""

    takes_models = True

    @classmethod
    def destination(cls, config: Any, home: Path) -> str:
        return store_name(home)

    def start(self) -> None:
        self._client = open_client(self.run.home)
        self._run_id = _find_or_create_run(self._client, self.run)
        self._metric_keys = ValidKeys(self.run.folder / "mlflow.metrics.json")
        self._tag_keys = ValidKeys(self.run.folder / "mlflow.tags.json")
        self._image_keys = ValidKeys(self.run.folder / "mlflow.images.json")
        self._has_images = False
        found = self._fetch()
        self._local_artifacts = self._own_folder(found.info.artifact_uri)
        self._log_params(found.data.params)
        # What is added to a run that has ended, such as an ablation, leaves it ended.
        status = found.info.status if has_ended(self.run.folder) else "RUNNING"
        # This raises for a deleted run, before any of its journal counts as sent.
        self._client.update_run(self._run_id, status=status)
        tags, outdated = found.data.tags, [Tag.ERROR]  # from before a resume
        if tags.get(Tag.KIND, self.run.kind) != self.run.kind:  # a lone seed has got more
            outdated += [Tag.SEED, Tag.SUMMARY, Tag.SOLVED_EPISODE, Tag.SOLVED_STEP]
            with suppress(Exception):  # a server may forbid it, which must not hold up the rest
                for name in ("checkpoints", EPISODES):  # the seed's own run gets them
                    self._files().delete_artifacts(name)
            set_tags(self._client, self._run_id, {Tag.KIND: self.run.kind})
        for tag in filter(tags.__contains__, outdated):
            self._client.delete_tag(self._run_id, tag)
        self._send_samples()

    def metrics(self, points: Sequence[Point]) -> None:
        from mlflow.entities import Metric

        keys = self._metric_keys.of(point.key for point in points)
        rows = [(keys[p.key], p.value, round(p.time * 1000), p.step) for p in points]
        home = self.run.home
        if external_uri(home) or not embedded.insert_points(home, self._run_id, rows):
            metrics = [Metric(*row) for row in rows]
            self._client.log_batch(self._run_id, metrics=metrics, synchronous=True)

    def retract(self, steps: Mapping[str, int]) -> None:
        keys = self._metric_keys.of(steps)
        steps = {keys[key]: step for key, step in steps.items()}
        if not external_uri(self.run.home):
            embedded.delete_points(self.run.home, self._run_id, steps)
        elif copy := _copy_without(self._client, self._run_id, steps):
            self._link(run_id=copy)
            self._client.delete_run(self._run_id)
            self._run_id = copy
        tags = self._fetch().data.tags
        if int(tags.get(Tag.SOLVED_STEP, -1)) >= min(steps.values()):
            for tag in filter(tags.__contains__, (Tag.SOLVED_EPISODE, Tag.SOLVED_STEP)):
                self._client.delete_tag(self._run_id, tag)

    def tags(self, tags: Mapping[str, str]) -> None:
        keys = self._tag_keys.of(tags)
        plain = {keys[key]: _text(value) for key, value in tags.items() if key != DESCRIPTION}
        set_tags(self._client, self._run_id, plain)
        if DESCRIPTION in tags:
            update_description(self._client, self._run_id, self.run, tags[DESCRIPTION])
        if tags.get(Tag.WINNER) == "none" and Tag.REPRESENTATIVE in self._fetch().data.tags:
            with suppress(Exception):  # it had one before it was extended; a server may forbid this
                self._files().delete_artifacts("best.yaml")
            self._client.delete_tag(self._run_id, Tag.REPRESENTATIVE)

    def artifact(self, path: Path, name: str) -> None:
        if name == MODEL_FILE:
            with TemporaryDirectory() as scratch:
                copy = shutil.copytree(self.run.folder / MODEL, Path(scratch, MODEL))
                # A study's `model_uri` is an artifact: with no signature, it takes any numbers.
                is_study = self.run.kind == "study"
                self._link(**upload_model(self._client, self._run_id, copy, as_artifact=is_study))
        elif not name.startswith(f"{MODEL}/"):  # those go with their MLmodel
            self._log_file(path, name)

    def picture(self, picture: Picture) -> None:
        with Image.open(picture.path) as image:
            self._log_image(image, picture.key, picture.step)

    def histogram(self, histogram: Histogram) -> None:
        self._log_image(images.draw(histogram), f"{histogram.key}/histogram", histogram.step)

    def retract_media(self, step: int) -> None:
        files = self._files()
        for file in files.list_artifacts(images.FOLDER):
            if (images.step_of(file.path) or 0) >= step:
                files.delete_artifacts(file.path)

    def sample_system_metrics(self) -> None:
        """System metrics are in no journal, so through an outage they wait in their own file."""
        if points := self._system.due_points():
            with (self.run.folder / _UNSENT_SAMPLES).open("a") as file:
                file.writelines(f"\n{json.dumps(point)}" for point in points)
            self._send_samples()

    def finish(self, status: str, error: str | None) -> None:
        if error:
            self.tags({Tag.ERROR: error[-_LONGEST_VALUE:]})
        if status == "KILLED" and not error and Tag.PRUNED in self._fetch().data.tags:
            status = "FINISHED"  # the UI shows KILLED as an error, which being pruned is not
        ended_at = max(Journal(self.run.folder).last_time(), self.run.start_time)
        self._client.set_terminated(self._run_id, status, int(ended_at * 1000))

    def _fetch(self) -> "Run":
        return self._client.get_run(self._run_id)

    def _files(self) -> Any:
        """The client has no public way to delete an artifact."""
        return self._client._tracking_client._get_artifact_repo(self._run_id)

    def _link(self, **ids: str) -> None:
        update_link(self.run.folder, store_name(self.run.home), **ids)

    def _log_params(self, logged: Mapping[str, str]) -> None:
        """A server keeps a param's first value, such as `steps` from before an extension."""
        from mlflow.entities import Param

        keys = ValidKeys().of(self.run.params)
        params = {keys[key]: _text(value) for key, value in self.run.params.items()}
        new = [Param(key, value) for key, value in params.items() if key not in logged]
        for first in range(0, len(new), _MOST_PARAMS_AT_ONCE):
            batch = new[first : first + _MOST_PARAMS_AT_ONCE]
            self._client.log_batch(self._run_id, params=batch, synchronous=True)
        changed = {key: value for key, value in params.items() if logged.get(key, value) != value}
        if changed and not external_uri(self.run.home):
            embedded.update_params(self.run.home, self._run_id, changed)

    def _log_file(self, path: Path, name: str) -> None:
        """In the home's own store it is a hard link, if the file system has them."""
        if self._local_artifacts:
            with suppress(OSError):
                return share_file(path, self._local_artifacts / name)
        folder = str(PurePosixPath(name).parent)
        return self._client.log_artifact(self._run_id, str(path), None if folder == "." else folder)

    def _own_folder(self, artifact_uri: str) -> Path | None:
        """That of the run's artifacts, if it is in the home's own store."""
        folder = embedded.artifacts_of(self.run.home, self._run_id)
        return None if external_uri(self.run.home) or artifact_uri != folder.as_uri() else folder

    def _log_image(self, image: Image.Image, key: str, step: int) -> None:
        name = self._image_keys.of([key])[key]
        with TemporaryDirectory() as folder:
            images.save(image, name, step, self.run.start_time, Path(folder))
            self._client.log_artifacts(self._run_id, folder, images.FOLDER)
        if not self._has_images:
            self._client.set_tag(self._run_id, LOGGED_IMAGES, True, synchronous=True)
            self._has_images = True

    @cached_property
    def _system(self) -> "_SystemMonitor":
        return _SystemMonitor(self.run.start_time)

    def _send_samples(self) -> None:
        if (path := self.run.folder / _UNSENT_SAMPLES).exists():
            lines = path.read_text().splitlines()
            self.metrics([Point(*json.loads(line)) for line in lines if line.endswith("]")])
            path.unlink()


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]


def _find_or_create_run(client: "MlflowClient", run: RunInfo) -> str:
    store = store_name(run.home)
    if link := read_links(run.folder).get(store):
        return link["run_id"]
    experiment_id = _find_or_create_experiment(client, run.experiment, run.home)
    # A request that was cut off may have got through, and a link may have been lost.
    if found := client.search_runs([experiment_id], f"tags.`{Tag.UID}` = '{run.uid}'"):
        run_id: str = found[0].info.run_id
    else:
        tags = {**run.tags, Tag.UID: run.uid, Tag.KIND: run.kind, DESCRIPTION: run.description}
        if run.parent:
            tags[PARENT] = _find_or_create_run(client, run.parent)
        start_time = int(run.start_time * 1000)
        run_id = client.create_run(experiment_id, start_time, tags, title_of(run)).info.run_id
    update_link(run.folder, store, run_id=run_id, experiment_id=experiment_id)
    return run_id


def _find_or_create_experiment(client: "MlflowClient", name: str, home: Path) -> str:
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(name) is None:
        # Without a server to choose, MLflow would put artifacts in the working folder.
        has_server = (external_uri(home) or "").startswith(("http:", "https:", "databricks"))
        location = None if has_server else (home / embedded.ARTIFACTS).as_uri()
        try:
            return client.create_experiment(name, location)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another process came first
                raise
    experiment = client.get_experiment_by_name(name)
    assert experiment
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"MLflow's experiment {name!r} is deleted. Restore it with `mlflow experiments "
            f"restore -x {experiment.experiment_id}`, or choose another with --experiment."
        )
    return experiment.experiment_id


def _copy_without(client: "MlflowClient", run_id: str, steps: Mapping[str, int]) -> str | None:
    """The id of a copy that lacks each key's points from its step on; None if there are none.

    A server cannot delete points. The copy takes over the run's children, and has whatever users
    have added to the run.
    """
    from mlflow.entities import Param, RunTag

    old = client.get_run(run_id)
    points = [point for key in old.data.metrics for point in client.get_metric_history(run_id, key)]
    kept = [point for point in points if point.step < steps.get(point.key, math.inf)]
    if len(kept) == len(points):
        return None
    copy = _find_or_create_copy(client, old)
    params = [Param(*item) for item in old.data.params.items()]
    client.log_batch(copy, kept, params, synchronous=True)
    if old.inputs and old.inputs.dataset_inputs:
        client.log_inputs(copy, old.inputs.dataset_inputs)
    if client.list_artifacts(run_id):
        with TemporaryDirectory() as folder:
            client.log_artifacts(copy, client.download_artifacts(run_id, "", folder))
    tags = [RunTag(*item) for item in old.data.tags.items() if item[0] != Tag.REPLACES]
    client.log_batch(copy, tags=tags, synchronous=True)
    for child in search_all(client, [old.info.experiment_id], f"tags.`{PARENT}` = '{run_id}'"):
        client.set_tag(child.info.run_id, PARENT, copy, synchronous=True)
    return copy


def _find_or_create_copy(client: "MlflowClient", old: "Run") -> str:
    """An outage may have left an unfinished one."""
    info = old.info
    drafts = client.search_runs([info.experiment_id], f"tags.`{Tag.REPLACES}` = '{info.run_id}'")
    if drafts:
        return drafts[0].info.run_id
    tags = {Tag.REPLACES: info.run_id}
    return client.create_run(info.experiment_id, info.start_time, tags, info.run_name).info.run_id


class _SystemMonitor:
    """The use of processor, memory and GPUs, measured by MLflow's own monitors."""

    def __init__(self, start_time: float) -> None:
        from mlflow.system_metrics.metrics.cpu_monitor import CPUMonitor
        from mlflow.system_metrics.metrics.gpu_monitor import GPUMonitor

        self._start_time = start_time
        self._monitors: list[CPUMonitor | GPUMonitor] = [CPUMonitor()]
        with suppress(ImportError, RuntimeError):  # there is no NVIDIA driver
            self._monitors.append(GPUMonitor())
        self._read()  # the processor's use is measured from one reading to the next
        # The first comes early, so that a short run has one too.
        self._due_at = time.monotonic() + SECONDS_BETWEEN_SAMPLES / 10

    def due_points(self) -> list[Point]:
        """Their step is the seconds since the run began."""
        if time.monotonic() < self._due_at:
            return []
        self._due_at = time.monotonic() + SECONDS_BETWEEN_SAMPLES
        now = time.time()
        step = round(now - self._start_time)
        return [Point(f"system/{key}", value, step, now) for key, value in self._read().items()]

    def _read(self) -> dict[str, float]:
        values: dict[str, float] = {}
        for monitor in self._monitors:
            monitor.collect_metrics()
            values |= monitor.aggregate_metrics()
            monitor.clear_metrics()
        return values
