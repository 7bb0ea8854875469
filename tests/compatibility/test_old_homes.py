"""The home folders that releases wrote (scripts/sample_home.py) must open, plot and resume.

They come from another processor and perhaps another torch, so no result is exact.
"""

import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from mlflow import pyfunc

import rltrack
from rltrack.analysis.results import read_result
from rltrack.integrations.mlflow.store import open_client
from rltrack.storage.home import Home
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.state import LEFT_OUT, TAG
from support import weights_of
from support.processes import env_that_first_runs, finish, start

pytestmark = pytest.mark.usefixtures("no_plots", "workers_skip_plots")

ARCHIVES = sorted(Path(__file__).parent.glob("home-*.tar.xz"))
# Format 1 stored these, which never change after their constructor.
CONSTANTS = {"size", "device", "wants_priority", "_gamma", "bytes_per_transition", "_block_shape"}

DIE_IN_STATE = """
import os, pathlib, signal
original = pathlib.Path.{0}
def die_in_state(self, *more, **options):
    if self.parent.name == "state" and self.exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return original(self, *more, **options)
pathlib.Path.{0} = die_in_state
"""


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def expected(request, home):
    """Unpacks a release's home folder, and gives what that release made of it."""
    with tarfile.open(request.param) as archive:
        archive.extractall(home.parent, filter="data")
    return json.loads((home.parent / "expected.json").read_text())


def of_archives(archives):
    return pytest.mark.parametrize("expected", archives, ids=lambda one: one.name, indirect=True)


def is_kept(field):
    return not (isinstance(field, dict) and field == LEFT_OUT)


def attributes(state, path=""):
    """The path of every attribute in a checkpoint."""
    if isinstance(state, list):
        return {found for item in state for found in attributes(item, path)}
    if not isinstance(state, dict):
        return set()
    if state.get(TAG) not in ("object", "record"):
        return attributes(list(state.values()), path)
    fields = {f"{path}.{name}": one for name, one in state["fields"].items() if is_kept(one)}
    return set(fields).union(*(attributes(field, name) for name, field in fields.items()))


def stored_attributes(run):
    return attributes(Checkpoints(run.folder).load(torch.device("cpu"), pytest.fail))


def test_this_release_has_a_sample():
    assert f"home-{rltrack.__version__}.tar.xz" in [archive.name for archive in ARCHIVES]


def test_it_is_listed_with_its_artifacts(expected, cli, home):
    runs = {run["name"]: run for run in cli("runs", "--json").data["runs"]}
    others = expected.get("other_kinds")
    assert {name: run["status"] for name, run in runs.items()} == {
        **dict.fromkeys(["finished", "imported"], "FINISHED"),
        **dict.fromkeys([*others, "script"] if others else [], "FINISHED"),
        **dict.fromkeys([*expected["interrupted"], "study"], "KILLED"),
        **dict.fromkeys(expected.get("of_many_jobs", []), "KILLED"),
    }
    seed = runs["finished"]["runs"][0]
    artifacts = open_client(home).list_artifacts(seed["run_id"], "checkpoints")
    assert {one.path for one in artifacts} == {"checkpoints/best.pt", "checkpoints/final.pt"}


def test_its_policy_acts_and_scores_as_it_did(expected, cli):
    actions = rltrack.load("finished")(np.array(expected["obs"], np.float32))
    np.testing.assert_allclose(actions, expected["actions"], rtol=1e-3, atol=1e-6)
    for seed, score in enumerate(expected["best_returns"]):
        result = cli("eval", "finished", "--seed", seed, "--json").data
        assert result["mean"] == pytest.approx(score, rel=1e-3)


@of_archives(ARCHIVES[1:])  # a run of 0.1.0 logged no model
def test_its_logged_model_loads_and_acts_as_it_did(expected, home):
    model_id = rltrack.get("finished").logged_model_uri.removeprefix("models:/")
    model = pyfunc.load_model(open_client(home).get_logged_model(model_id).artifact_location)
    actions = model.predict(np.array(expected["obs"], np.float32))
    np.testing.assert_allclose(actions, expected["actions"], rtol=1e-3, atol=1e-6)


def test_it_is_plotted_and_compared(expected, cli):
    sources = "finished", "imported", "dqn"
    cli("plot", *sources, "--window=100", "-o", "curves.png", "--data", "curves.csv")
    ends = pd.read_csv("curves.csv").groupby("source").value.last()
    assert len(ends) == 3
    assert ends["finished"] == pytest.approx(np.mean(expected["episode_returns"]))
    groups = cli("compare", "finished", "--score", "best", "--json").data["groups"]
    assert groups[0]["mean"] == pytest.approx(np.mean(expected["best_returns"]))


@of_archives(ARCHIVES[2:])  # the earlier samples have none of these
def test_its_other_kinds_of_run_are_whole(expected):
    for name, returns in expected["other_kinds"].items():
        assert rltrack.get(name).episodes().r.tolist() == returns
    assert rltrack.get("script").runs.final_return.tolist() == [1, 2]
    grown = rltrack.get("grown").as_json()
    assert (grown["tags"], grown["note"]) == (["paper=draft"], "A seed was added.")
    for name in (rltrack.restore("removed"), rltrack.import_("finished.zip", name="new")["name"]):
        assert rltrack.get(name).runs.best_return.tolist() == expected["best_returns"]


@pytest.mark.slow
@of_archives(ARCHIVES[2:])
@pytest.mark.parametrize(("name", "steps"), [("grown", [150, 150]), ("forked", [150])])
def test_its_fork_and_its_run_with_an_added_seed_are_extended(name, steps, expected):
    resumed = rltrack.resume(name, steps=150)
    assert resumed.runs.steps.tolist() == steps
    logs = [log.read_text() for log in resumed.folder.rglob("run.log")]
    assert sum(bool(re.search(r"Resuming from step 1[02]0", log)) for log in logs) >= len(steps)


@pytest.mark.slow
def test_its_runs_resume_with_all_their_state(expected, home):
    client = open_client(home)
    for name in expected["interrupted"]:
        old = read_result(name, Home())
        run_id, episodes, stored = old.run_id, old.episodes(), stored_attributes(old)
        resumed = rltrack.resume(name)
        assert (resumed.status, resumed.runs.steps[0]) == ("FINISHED", 100)
        assert "Resuming from step" in (resumed.folder / "run.log").read_text()
        assert resumed.episodes().head(len(episodes)).equals(episodes)
        assert client.get_run(run_id).info.status == "FINISHED"

        # Restoring an attribute that has since been renamed would lose its value without a word.
        fresh = rltrack.train(resumed.folder / "config.yaml", loggers=[])
        assert stored
        assert {path.rpartition(".")[2] for path in stored - stored_attributes(fresh)} <= CONSTANTS


@pytest.mark.slow
@of_archives(ARCHIVES[:1])
@pytest.mark.parametrize("moment", ["replace", "unlink"])
def test_a_kill_while_a_run_changes_format_loses_nothing(moment, expected, home, tmp_path):
    """The kill comes as the first new checkpoint is renamed, or as the first old file goes."""
    shutil.copytree(home, tmp_path / "other")
    if moment == "unlink":  # the old checkpoint stays beside the first new one
        for place in (home, tmp_path / "other"):
            rltrack.resume("dqn", steps=200, home=place)
    unbroken = rltrack.resume("dqn", steps=300, home=tmp_path / "other")
    dying = env_that_first_runs(DIE_IN_STATE.format(moment), tmp_path / "site")
    finish(start("resume", "dqn", "--steps=300", env=dying), -9)
    resumed = rltrack.resume("dqn")
    torch.testing.assert_close(*map(weights_of, (resumed.folder, unbroken.folder)), rtol=0, atol=0)
    assert resumed.episodes()[["r", "step"]].equals(unbroken.episodes()[["r", "step"]])


@pytest.mark.slow
def test_its_study_resumes(expected):
    before = read_result("study", Home()).trials
    assert list(before.state) == ["COMPLETE", "WAITING"]
    study = rltrack.resume("study")
    assert list(study.trials.state) == ["COMPLETE"] * 3
    assert study.trials.value[0] == before.value[0]
    assert study.trials["agent.lr"].head(2).equals(before["agent.lr"])
    assert "Resuming from step" in (study.folder / "trial-1/seed-0/run.log").read_text()
    assert study.winner["search_value"] == study.trials.value.max()
    assert not study.plot().data.empty


@pytest.mark.slow
@of_archives(ARCHIVES[1:])
@pytest.mark.parametrize(("name", "part"), [("race", "trial-1"), ("sweep", "cell-1")])
def test_its_race_and_its_sweep_resume(name, part, expected):
    """0.1.0 had neither."""
    resumed = rltrack.resume(name)
    assert resumed.status == "FINISHED"
    logs = (resumed.folder / part).rglob("run.log")
    assert any("Resuming from step" in log.read_text() for log in logs)
