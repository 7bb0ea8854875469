"""The example plugin, installed as a user would."""

import json
import shutil
from pathlib import Path

import pytest

from support import quick_flags
from support.installing import pip_installed, run_module

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).parents[2] / "plugins/rltrack-example"


@pytest.fixture
def example(tmp_path):
    copy = shutil.copytree(SOURCE, tmp_path / "example")
    with pip_installed(tmp_path / "installed", copy):
        yield copy


def test_its_own_tests_pass(example):
    run_module("pytest", cwd=example)


def test_a_study_uses_all_four_and_the_preset(example, cli, home, mlflow, workers_skip_plots):
    parts = ["qrdqn", "CartPole-v1", "--buffer=recent", "--noise=pink", "--logger=jsonl"]
    small = {"steps": 200, "agent.learning_starts": 150, "tune.confirm.top": 0}
    flags = quick_flags(preset="auto", loggers="mlflow", **small)
    study = cli("tune", *parts, *flags, "--trials=2", "--seeds=0", "--workers=1", "--json").data

    assert [trial["state"] for trial in study["trials"]] == ["COMPLETE"] * 2
    trial = study["trials"][-1]
    assert {"agent.lr", "buffer.half_life", "noise.scale"} <= set(trial["params"])
    run = mlflow.get_run(trial["run_ids"][0]).data
    assert run.tags["rltrack.version.rltrack-example"] == "0.1.0"
    assert run.params["buffer.n_step"] == "3"  # the preset's
    logs = [path.read_text().splitlines() for path in home.glob("**/seed-0/log.jsonl")]
    assert len(logs) == 2
    for lines in logs:
        assert "loss/quantile" in {json.loads(line).get("key") for line in lines}
