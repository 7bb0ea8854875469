"""A score from episodes that were cut is marked wherever it is shown."""

import pytest

import rltrack
from rltrack.text import CUT_NOTE
from support import QUICK, train

COUNTER = "support.probe_envs:Counter"
ENDLESS = {"env.kwargs.length": None, "eval.max_steps": 4}  # which scores 1 + 2 + 3 + 4


def says_why(text):
    return CUT_NOTE in " ".join(text.split())


def test_a_run_is_marked_and_one_whose_episodes_ended_is_not(cli, tmp_path):
    train("random", COUNTER, name="cut", steps=5, **ENDLESS)
    train("random", COUNTER, name="whole", steps=5, **{"env.kwargs.length": (4, 5)})
    for command in ("runs", "eval", "compare"):
        cut, whole = (cli(command, name).stdout for name in ("cut", "whole"))
        assert "10‡" in cut
        assert says_why(cut)
        assert "‡" not in whole
    assert cli("runs").stdout.count("10‡") == 1
    listed = cli("runs", "--json").data["runs"]
    assert {one["name"]: (one["is_cut"], one["runs"][0]["cut_episodes"]) for one in listed} == {
        "cut": (True, 1),
        "whole": (False, 0),
    }
    assert cli("eval", "cut", "--episodes=3", "--json").data["cut_episodes"] == 3
    for score in ("best", "eval/return_mean", "test/final_return"):
        assert cli("compare", "cut", "--score", score, "--json").data["groups"][0]["is_cut"]
    for name, mark in (("t.md", "10.0‡"), ("t.tex", r"\ddag"), ("t.csv", "is_cut")):
        cli("compare", "cut", "-o", tmp_path / name)
        assert mark in (tmp_path / name).read_text(encoding="utf-8")


@pytest.mark.slow
def test_mlflow_has_the_mark_on_a_group_and_its_seeds(mlflow):
    run = train("random", COUNTER, steps=5, seeds="0-1", loggers="mlflow", **ENDLESS)
    for run_id in (run.run_id, *run.runs.run_id):
        data = mlflow.get_run(run_id).data
        assert data.tags["rltrack.cut_episodes"] == "true"
        assert data.metrics["test/cut_episodes"] == data.metrics["eval/cut_episodes"] == 1


@pytest.mark.slow
def test_a_study_is_marked(cli, no_plots):
    tune = {
        "trials": 2,
        "workers": 1,
        "space": {"agent.lr": "log(1e-4, 1e-2)"},
        "confirm": {"top": 1, "n_seeds": 1, "n_test_seeds": 1},
    }
    study = rltrack.tune("a2c", COUNTER, name="cut", steps=10, tune=tune, **QUICK, **ENDLESS)
    data, shown = study.as_json(), cli("runs", "cut").stdout
    assert data["is_cut"]
    assert all(trial["is_cut"] for trial in data["trials"])
    assert "is_cut" in study.trials
    assert "fresh seed: 10‡" in shown
    assert says_why(shown)
    assert says_why((study.folder / "report.html").read_text(encoding="utf-8"))
