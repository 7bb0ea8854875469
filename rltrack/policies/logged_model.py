"""Logging a run's best policy as a model: a folder in the run's, which loggers then get."""

import json
import shutil
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from rltrack.integrations.mlflow.models import MODEL, MODEL_FILE, save_model
from rltrack.policies.checkpoints import Checkpoint
from rltrack.policies.export import Standalone, describe_inputs, export_policy
from rltrack.policies.policy import Policy
from rltrack.system.windows import once_closed
from rltrack.tracking.artifacts import LOG_MODEL, is_switched_on
from rltrack.tracking.writer import RunWriter


def log_model(writer: RunWriter, checkpoint: Checkpoint) -> None:
    """Weights that are logged again make no second model. No server is asked."""
    if not is_switched_on(LOG_MODEL):
        return
    uuid, folder = sha256(checkpoint.path.read_bytes()).hexdigest()[:32], writer.folder / MODEL
    if writer.reader().summary.model_uuid != uuid or not folder.exists():
        with TemporaryDirectory(dir=writer.folder, prefix=".") as scratch:
            _save(checkpoint, uuid, Path(scratch, MODEL))
            shutil.rmtree(folder, ignore_errors=True)  # from before it was extended
            once_closed(Path(scratch, MODEL).replace, folder)
        writer.summarize(model_uuid=uuid)
    writer.artifact(MODEL_FILE)


def _save(checkpoint: Checkpoint, uuid: str, folder: Path) -> None:
    loaded, seed = Policy.load(checkpoint.path), checkpoint.run
    policy, program = Standalone(loaded), folder.with_name("policy.pt2")
    export_policy(policy, program)
    inputs = describe_inputs(policy)
    named = {one["name"]: x.numpy() for one, x in zip(inputs, policy.examples(2), strict=True)}
    example = named if len(named) > 1 else named[inputs[0]["name"]]
    summary, is_best = seed.summary, checkpoint.which == "best"
    metrics = {
        "test_return": summary.best_return if is_best else summary.final_return,
        "eval_return": summary.best_evaluation if is_best else summary.evaluations[-1][1],
        "step": loaded.snapshot["step"],
    }
    save_model(
        folder,
        program,
        uuid=uuid,
        example=example,
        metadata={
            "inputs": inputs,
            "source": seed.info.name,
            "metrics": {key: value for key, value in metrics.items() if value is not None},
            "params": {
                key: value if isinstance(value, str) else json.dumps(value)
                for key, value in seed.info.params.items()
                if key in ("env.id", "seeds") or key.startswith("agent.")
            },
        },
    )
