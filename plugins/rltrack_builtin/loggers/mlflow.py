import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from rltrack import Histogram, MediaLogger, MlflowStore, Picture, Point
from rltrack_builtin.loggers import mlflow_images
from rltrack_builtin.loggers.mlflow_keys import Names
from rltrack_builtin.loggers.mlflow_system import SystemMonitor

_LONGEST_VALUE = 5000  # MLflow's limit
_DESCRIPTION, _ERROR, _PRUNED = "mlflow.note.content", "rltrack.error", "rltrack.pruned"
_SAMPLES = "mlflow.unsent.jsonl"
_SOLVED = ("rltrack.solved_episode", "rltrack.solved_step")


class MlflowLogger(MediaLogger):
    """Logs to the home folder's MLflow store, or to the server in MLFLOW_TRACKING_URI."""

    takes_models = True

    @classmethod
    def destination(cls, config: Any, home: Path) -> str:
        return MlflowStore.destination(home)

    def start(self) -> None:
        self.store = MlflowStore(self.run.home)
        self.client, self.run_id = self.store.client, self.store.run_id(self.run)
        self.metric_names = Names(self.run.folder / "mlflow.metrics.json")
        self.tag_names = Names(self.run.folder / "mlflow.tags.json")
        self.image_names = Names(self.run.folder / "mlflow.images.json")
        self.shows_images = False
        names = Names().of(self.run.params)
        params = {names[key]: _text(value) for key, value in self.run.params.items()}
        self.store.log_params(self.run_id, params)
        self.store.begin(self.run)
        if self._has_tag(_ERROR):  # from before a resume
            self.client.delete_tag(self.run_id, _ERROR)
        self._send_samples()

    def sample_system_metrics(self) -> None:
        """No journal holds these, so they wait in a file of their own through an outage."""
        if points := self._system.due_points():
            with (self.run.folder / _SAMPLES).open("a") as file:
                file.writelines(f"\n{json.dumps(point)}" for point in points)
            self._send_samples()

    def metrics(self, points: Sequence[Point]) -> None:
        from mlflow.entities import Metric

        names = self.metric_names.of(point.key for point in points)
        metrics = [Metric(names[p.key], p.value, round(p.time * 1000), p.step) for p in points]
        self.client.log_batch(self.run_id, metrics=metrics, synchronous=True)

    def retract(self, steps: Mapping[str, int]) -> None:
        names = self.metric_names.of(steps)
        self.run_id = self.store.retract(self.run, {names[key]: steps[key] for key in steps})
        tags = self.client.get_run(self.run_id).data.tags
        if int(tags.get("rltrack.solved_step", -1)) >= min(steps.values()):
            for tag in filter(tags.__contains__, _SOLVED):
                self.client.delete_tag(self.run_id, tag)

    def tags(self, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        names = self.tag_names.of(tags)
        batch = [RunTag(names[key], _text(tags[key])) for key in tags if key != _DESCRIPTION]
        self.client.log_batch(self.run_id, tags=batch, synchronous=True)
        if _DESCRIPTION in tags:
            self.store.describe(self.run, tags[_DESCRIPTION])

    def artifact(self, path: Path, name: str) -> None:
        if name == "model/MLmodel":
            self.store.log_model(self.run)
        elif not name.startswith("model/"):  # those go with their MLmodel
            self.store.log_artifact(self.run_id, path, name)

    def picture(self, picture: Picture) -> None:
        with Image.open(picture.path) as image:
            self._show(image, picture.key, picture.step)

    def histogram(self, histogram: Histogram) -> None:
        self._show(mlflow_images.draw(histogram), f"{histogram.key}/histogram", histogram.step)

    def retract_media(self, step: int) -> None:
        # The client has no public way to delete an artifact.
        files = self.client._tracking_client._get_artifact_repo(self.run_id)
        for file in files.list_artifacts(mlflow_images.FOLDER):
            if (mlflow_images.step_of(file.path) or 0) >= step:
                files.delete_artifacts(file.path)

    def finish(self, status: str, error: str | None) -> None:
        if error:
            self.tags({_ERROR: error[-_LONGEST_VALUE:]})
        # The UI shows KILLED as an error, which being pruned is not.
        is_pruned = status == "KILLED" and not error and self._has_tag(_PRUNED)
        self.store.end(self.run, "FINISHED" if is_pruned else status)

    @cached_property
    def _system(self) -> SystemMonitor:
        return SystemMonitor(self.run.start_time)

    def _send_samples(self) -> None:
        if (path := self.run.folder / _SAMPLES).exists():
            lines = path.read_text().splitlines()
            self.metrics([Point(*json.loads(line)) for line in lines if line.endswith("]")])
            path.unlink()

    def _has_tag(self, key: str) -> bool:
        return key in self.client.get_run(self.run_id).data.tags

    def _show(self, image: Image.Image, key: str, step: int) -> None:
        name = self.image_names.of([key])[key]
        with TemporaryDirectory() as folder:
            mlflow_images.save(image, name, step, self.run.start_time, Path(folder))
            self.client.log_artifacts(self.run_id, folder, mlflow_images.FOLDER)
        if not self.shows_images:
            self.client.set_tag(self.run_id, "mlflow.loggedImages", True, synchronous=True)
            self.shows_images = True


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
