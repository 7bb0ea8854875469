import json
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from rltrack import Logger, MlflowStore, Point

# MLflow's limits.
_MOST_PARAMS_AT_ONCE = 100
_LONGEST_KEY = 250
_LONGEST_VALUE = 5000


class MlflowLogger(Logger):
    """Logs to the home folder's MLflow store, or to the server in MLFLOW_TRACKING_URI."""

    @classmethod
    def destination(cls, config: Any, home: Path) -> str:
        return MlflowStore.destination(home)

    def start(self) -> None:
        store = MlflowStore(self.run.home)
        self.client, self.run_id = store.client, store.run_id(self.run)
        from mlflow.entities import Param  # after the store has turned telemetry off

        params = (Param(_clean(key), _text(value)) for key, value in self.run.params.items())
        while batch := list(islice(params, _MOST_PARAMS_AT_ONCE)):
            self.client.log_batch(self.run_id, params=batch, synchronous=True)
        self.client.update_run(self.run_id, status="RUNNING")

    def metrics(self, points: Sequence[Point]) -> None:
        from mlflow.entities import Metric

        metrics = [Metric(_clean(p.key), p.value, round(p.time * 1000), p.step) for p in points]
        self.client.log_batch(self.run_id, metrics=metrics, synchronous=True)

    def tags(self, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        batch = [RunTag(_clean(key), _text(value)) for key, value in tags.items()]
        self.client.log_batch(self.run_id, tags=batch, synchronous=True)

    def artifact(self, path: Path, name: str) -> None:
        folder = str(PurePosixPath(name).parent)
        self.client.log_artifact(self.run_id, str(path), None if folder == "." else folder)

    def finish(self, status: str, error: str | None) -> None:
        if error:
            self.tags({"rltrack.error": error[-_LONGEST_VALUE:]})
        elif "rltrack.error" in self.client.get_run(self.run_id).data.tags:
            self.client.delete_tag(self.run_id, "rltrack.error")  # from before a resume
        self.client.set_terminated(self.run_id, status)


def _clean(key: str) -> str:
    """One key that MLflow refuses would cost its whole batch."""
    parts = re.sub(r"[^\w\-. /]", "_", key)[:_LONGEST_KEY].split("/")
    return "/".join(
        part if part.strip(".") and not part.startswith("..") else "_" for part in parts
    )


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
