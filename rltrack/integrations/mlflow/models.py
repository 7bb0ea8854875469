"""A policy as an MLflow model. Once uploaded it never changes: a user may have registered it."""

import json
import re
import shutil
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rltrack.core.tags import Tag
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION, MODEL_HISTORY
from rltrack.integrations.mlflow.store import configure_mlflow

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel, Run
    from mlflow.models import Model

MODEL = "model"
"""The folder, in a run's, with its present model."""
MODEL_FILE = f"{MODEL}/MLmodel"

_HOW_TO_LOAD = """```python
import mlflow  # with this server's address in MLFLOW_TRACKING_URI
model = mlflow.pyfunc.load_model("models:/{}")
model.predict(model.input_example)  # an action for each row
```"""


def save_model(
    folder: Path, program: Path, *, uuid: str, example: Any, metadata: dict[str, Any]
) -> None:
    """`program` is an exported policy, and `example` a batch of its inputs. No store is opened.

    The logged model is named after the metadata's `source`, and shows its `metrics` and `params`.
    """
    configure_mlflow()
    from mlflow import pyfunc
    from mlflow.models import Model, infer_signature
    from mlflow.models.utils import _save_example
    from mlflow.utils.environment import _mlflow_conda_env, _PythonEnv

    from rltrack.integrations.mlflow import served_policy

    # Put together as a custom flavor is. `pyfunc.save_model` would scan every installed package,
    # and copy the user's pyproject.toml and uv.lock into the model.
    for part, source in {"data": program, "code": Path(served_policy.__file__)}.items():
        (folder / part).mkdir(parents=True)
        shutil.copyfile(source, folder / part / source.name)
    # A suffix such as +cpu is not on PyPI.
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in ("mlflow", "numpy", "torch")]
    (folder / "requirements.txt").write_text("\n".join(pins))
    _mlflow_conda_env(folder / "conda.yaml", additional_pip_deps=pins, install_mlflow=False)
    _PythonEnv.current().to_yaml(folder / "python_env.yaml")

    # A signature would refuse lists and float64, so only the logged model gets it.
    signature = infer_signature(example, served_policy.ServedPolicy(str(program)).predict(example))
    model = Model(model_uuid=uuid, metadata=metadata | {"signature": signature.to_dict()})
    _save_example(model, example, str(folder))
    pyfunc.add_to_model(
        model,
        loader_module="served_policy",
        data=f"data/{program.name}",
        code="code",
        conda_env="conda.yaml",
        python_env="python_env.yaml",
    )
    model.save(folder / "MLmodel")


def upload_model(
    client: "MlflowClient", run_id: str, folder: Path, *, as_artifact: bool
) -> dict[str, str]:
    """As a logged model, and perhaps as an artifact too, unless it is there. Returns its ids."""
    ids = {"model_uuid": str(_read_model(folder).model_uuid)}
    if as_artifact:
        ids["model_path"] = _log_as_artifact(client, run_id, folder)
        _mark_as_model(client, run_id, ids["model_path"], folder)
    return ids | {"model_id": _log_as_model(client, run_id, folder)}


def _log_as_artifact(client: "MlflowClient", run_id: str, folder: Path) -> str:
    """Returns its path: `model` for a run's first, then `model-2` and so on."""
    uuid = _read_model(folder).model_uuid
    for number in count(1):
        path = MODEL if number == 1 else f"{MODEL}-{number}"
        if f"{path}/MLmodel" not in (file.path for file in client.list_artifacts(run_id, path)):
            break
        with TemporaryDirectory() as scratch:
            held = client.download_artifacts(run_id, f"{path}/MLmodel", scratch)
            if _read_model(Path(held)).model_uuid == uuid:
                return path
    # MLmodel goes last, so that a model which has one is whole.
    for file in sorted(folder.rglob("*"), key=lambda file: file.name == "MLmodel"):
        if file.is_file():
            client.log_artifact(
                run_id, str(file), (path / file.parent.relative_to(folder)).as_posix()
            )
    return path


def _mark_as_model(client: "MlflowClient", run_id: str, path: str, folder: Path) -> None:
    """The page of that artifact then offers code to load it, and a button to register it."""
    history = json.loads(client.get_run(run_id).data.tags.get(MODEL_HISTORY, "[]"))
    if all(one.get("artifact_path") != path for one in history):
        entry = _read_model(folder).get_tags_dict() | {"run_id": run_id, "artifact_path": path}
        client.set_tag(run_id, MODEL_HISTORY, json.dumps([*history, entry]), synchronous=True)


def _log_as_model(client: "MlflowClient", run_id: str, folder: Path) -> str:
    """Returns its id. `folder` is a copy, which gets that id and a signature."""
    from mlflow.entities import LoggedModelOutput, Metric
    from mlflow.models import ModelSignature

    model, run = _read_model(folder), client.get_run(run_id)
    logged = _find_or_create(client, run, model)
    if logged.status == "READY":
        return logged.model_id
    metadata = model.metadata or {}
    if signature := metadata.pop("signature", None):
        model.signature = ModelSignature.from_dict(signature)
    model.model_id, model.run_id = logged.model_id, run_id
    model.artifact_path = logged.artifact_location
    model.save(folder / "MLmodel")
    client.log_model_artifacts(logged.model_id, str(folder))

    outputs = [one.model_id for one in run.outputs.model_outputs] if run.outputs else []
    number = [*outputs, logged.model_id].index(logged.model_id)
    if logged.model_id not in outputs:
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, number)])
    metrics = [
        Metric(f"model/{key}", value, logged.creation_timestamp, number, model_id=logged.model_id)
        for key, value in metadata.get("metrics", {}).items()
    ]
    client.log_batch(run_id, metrics=metrics, synchronous=True)
    client.set_logged_model_tags(
        logged.model_id, {DESCRIPTION: _HOW_TO_LOAD.format(logged.model_id)}
    )
    client.finalize_logged_model(logged.model_id, "READY")
    return logged.model_id


def _read_model(path: Path) -> "Model":
    from mlflow.models import Model

    return Model.load(str(path))


def _find_or_create(client: "MlflowClient", run: "Run", model: "Model") -> "LoggedModel":
    experiment_id, run_id = run.info.experiment_id, run.info.run_id
    alike = client.search_logged_models(
        [experiment_id], f"tags.`{Tag.MODEL_UUID}` = '{model.model_uuid}'"
    )
    if found := [one for one in alike if one.source_run_id == run_id]:
        return found[0]
    metadata = model.metadata or {}
    # The source names a seed, so this is never `model`, which would shadow the run's artifact.
    name = re.sub(r"""[/:.%"']""", "-", f"{metadata['source']} best")
    tags = {Tag.MODEL_UUID: str(model.model_uuid)}
    params = metadata.get("params")
    return client.create_logged_model(experiment_id, name, run_id, tags, params, "policy")
