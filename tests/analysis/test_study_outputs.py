import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rltrack
from rltrack.text import cell
from support import QUICK


@pytest.mark.slow
def test_a_study_logs_its_report_and_a_model_that_needs_no_rltrack(mlflow):
    search = {
        "trials": 2,
        "workers": 1,
        "objective": "auc",
        "space": {"agent.lr": "log(1e-4, 1e-2)"},
        "confirm": {"top": 2, "n_seeds": 1, "n_test_seeds": 2},
    }
    env = {"id": "support.odd_spaces:Odd", "kwargs": {"obs": "nested"}}
    config = QUICK | {"loggers": ["mlflow"], "steps": 8, "seeds": 0, "engine": "eager"}
    study = rltrack.tune(agent="ppo", env=env, name="study", tune=search, **config)

    page = Path(mlflow.download_artifacts(study.run_id, "report.html", ".")).read_text("utf-8")
    assert "Winner: " in page
    assert "Too few seeds" in page
    assert page.count(">COMPLETE</td>") == 2
    assert page.count('<img src="data:image/png') == 7
    held_out = cell(study.score)
    assert f'"mean return over training">{held_out}</td>' in page
    assert " · ".join(map(cell, study.winner["test_scores"])) in page
    assert "<h3>The finalists</h3>" in page
    assert "<th>confirmation score</th>" in page
    shown = mlflow.get_run(study.run_id)
    first_line = shown.data.tags["mlflow.note.content"].partition("\n")[0]
    assert first_line.startswith("**The winner is ")
    assert f"with {held_out}** on 2 fresh seeds (mean return over training" in first_line
    assert shown.data.metrics["score"] == study.score
    runs = mlflow.search_runs([shown.info.experiment_id])
    scored = sorted(
        run.data.metrics["objective"] for run in runs if "objective" in run.data.metrics
    )
    assert scored == sorted(study.trials.value)
    said = [run.info.run_name for run in runs] + [(study.folder / "run.log").read_text()]
    assert "untuned" in "".join(said)
    assert "preset" not in "".join(said)

    policy = rltrack.load("study")
    inputs = zip(policy.module.inputs, policy.module.examples(5), strict=True)
    np.savez("obs.npz", **{one.name: batch.numpy() for one, batch in inputs})
    script = f"""
import sys
sys.modules["rltrack"] = sys.modules["rltrack_builtin"] = None
import mlflow, numpy
mlflow.set_tracking_uri({mlflow.tracking_uri!r})
model = mlflow.pyfunc.load_model({study.model_uri!r})
numpy.save("actions.npy", model.predict(dict(numpy.load("obs.npz"))))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    expected = policy.module(*policy.module.examples(5)).numpy()
    assert np.load("actions.npy") == pytest.approx(expected, abs=1e-5)
