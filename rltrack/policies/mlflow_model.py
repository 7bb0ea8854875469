"""A policy as an MLflow model: a folder of artifacts, which reach MLflow like any others."""

import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from rltrack.policies import served_policy
from rltrack.policies.checkpoints import Checkpoint
from rltrack.policies.exporting import describe_inputs, export_policy
from rltrack.policies.policy import Policy
from rltrack.policies.standalone import Standalone
from rltrack.store.mlflow_store import configure_mlflow
from rltrack.store.reader import MODEL
from rltrack.tracking.writer import RunWriter


def log_model(writer: RunWriter, checkpoint: Checkpoint) -> None:
    """Afterwards `mlflow.pyfunc.load_model` takes `runs:/RUN_ID/model`. No server is asked."""
    configure_mlflow()
    import mlflow.pyfunc

    policy, folder = Standalone(Policy.load(checkpoint.path)), writer.folder / MODEL
    with TemporaryDirectory(dir=writer.folder, prefix=".") as scratch:
        program, draft = Path(scratch, "policy.pt2"), Path(scratch, MODEL)
        export_policy(policy, program)
        mlflow.pyfunc.save_model(
            draft,
            loader_module="served_policy",
            data_path=str(program),
            code_paths=[served_policy.__file__],
            # Left to MLflow, finding these takes seconds. A suffix such as +cpu is not on PyPI.
            pip_requirements=[f"{n}=={version(n).partition('+')[0]}" for n in ("numpy", "torch")],
            metadata={"inputs": describe_inputs(policy), "source": checkpoint.run.info.name},
        )
        shutil.rmtree(folder, ignore_errors=True)  # the winner before the study was extended
        draft.replace(folder)
    # MLmodel goes last, so that a model which MLflow shows is whole.
    for path in sorted(folder.rglob("*"), key=lambda path: path.name == "MLmodel"):
        if path.is_file():
            writer.artifact(path.relative_to(writer.folder).as_posix())
