"""A study and a sweep on a real `mlflow server`, whose artifacts go through its proxy."""

import json
import re

import pytest
from mlflow import MlflowClient

import rltrack
from rltrack.integrations.mlflow import ui
from rltrack.integrations.mlflow.embedded import open_embedded
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION
from support import QUICK
from support.browser import chromium, firefox
from support.envs import Dial
from support.ports import free_port
from support.processes import wait_until
from support.studies import LEVEL, tune

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workers_skip_plots")]

PLAY = """
const video = document.querySelector('video');
if (video && video.paused) { video.muted = true; video.play() }
return Boolean(video && video.videoWidth && video.currentTime > 0)
"""


class BySeed(Dial):
    """Its returns depend on the seed that it is first reset with."""

    luck = None

    def reset(self, *, seed=None, options=None):
        if self.luck is None:
            self.luck = (seed or 0) % 1000 / 1000
            self.level += self.luck
        return super().reset(seed=seed, options=options)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    proxied = ("--serve-artifacts", f"--artifacts-destination={folder / 'bucket'}")
    with ui.serve(open_embedded(folder), port, folder, *proxied):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def client(url, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
    return MlflowClient(url)


def trials_as_shown(client, cli, study):
    """The names and states in the view that `rltrack ui` links to."""
    key = cli("ui", study.name, "--json").data["trials_url"].rpartition("=")[2]
    experiment = client.get_experiment(client.get_run(study.run_id).info.experiment_id)
    view = json.loads(experiment.tags[f"mlflow.sharedViewState.{key}"])
    order = [f"{view['orderByKey']} {'ASC' if view['orderByAsc'] else 'DESC'}"]
    runs = client.search_runs([experiment.experiment_id], view["searchFilter"], order_by=order)
    return [(run.info.run_name, run.data.tags["rltrack.state"]) for run in runs]


def test_a_study_names_its_winner_first_and_its_video_plays(
    client, url, cli, tmp_path, monkeypatch
):
    for slow in ("log_search_plots", "log_plots", "log_model"):
        monkeypatch.setattr(f"rltrack.tuning.outputs.{slow}", lambda *_: None)
    config = {"name": "s", "loggers": ["mlflow"], "seeds": 0, "steps": 10, "video.episodes": 1}
    config |= {"tune.confirm.n_seeds": 1, "tune.confirm.n_test_seeds": 2}
    config |= {"tune.confirm.top": 1, "tune.trials": 1}
    study = tune({LEVEL: "uniform(0, 0.5)"}, **config)
    shown = client.get_run(study.run_id)
    assert shown.info.artifact_uri.startswith("mlflow-artifacts:")
    text = shown.data.tags[DESCRIPTION]
    assert text.startswith("**The winner is the untuned config, with 5** on 2 fresh seeds")
    assert trials_as_shown(client, cli, study) == [
        ("confirm untuned (s)", "winner"),
        ("trial 0 (s)", "complete"),
    ]

    client.set_tag(study.run_id, DESCRIPTION, f"{text} For Ann.")
    client.update_run(rltrack.get("s/trial-0").run_id, name="too low")
    client.update_run(study.run_id, name="t")
    cli("sync")
    space, tries = {LEVEL: "uniform(0, 2)"}, [{LEVEL: 2}]
    study = rltrack.resume("t", trials=3, space=space, tries=tries)
    text = client.get_run(study.run_id).data.tags[DESCRIPTION]
    assert text.startswith("**The winner is trial 1, with 10** on 2 fresh seeds")
    assert (text.count("The winner is"), text.endswith(". For Ann.")) == (1, True)
    assert trials_as_shown(client, cli, study) == [
        ("trial 1 (t)", "winner"),
        ("trial 2 (t)", "complete"),
        ("too low", "complete"),
    ]
    untuned = client.get_run(rltrack.get("t/confirm-preset").run_id)
    assert untuned.data.tags["rltrack.state"] == "complete"
    cli("tag", "t/trial-1", "keep")
    assert rltrack.runs(where=f"{LEVEL}>0.9", tag="keep")["name"].tolist() == ["t/trial-1"]

    client.delete_run(rltrack.get("t/test-trial-1").runs.run_id[0])
    assert "still part of the study's result" in cli("sync").stdout
    assert [rltrack.compare("t", home=one).groups.seeds[0] for one in (None, "elsewhere")] == [2, 2]

    video = re.search(r"\[The winner on video\]\((.*?)\)", text)[1]
    for opened in (chromium(tmp_path / "chromium"), firefox(tmp_path / "firefox", url)):
        with opened as browser:
            browser.get(f"{url}/{video}")
            wait_until(lambda: browser.execute_script(PLAY))


def test_a_sweep_names_its_best_cell_also_once_that_is_deleted(client, cli):
    config = QUICK | {"name": "w", "loggers": ["mlflow"], "steps": 10, "engine": "eager"}
    vary = {"agent.lr": [0.1, 0.2], LEVEL: [1, 2]}
    sweep = rltrack.sweep("dqn", f"{__file__}:BySeed", seeds="0-1", vary=vary, workers=1, **config)
    cells = sweep.cells
    names = [client.get_run(one).info.run_name for one in cells.run_id]
    assert names[1] == f"agent.lr=0.1 {LEVEL}=2 (w)"
    assert rltrack.runs(where="agent.lr=0.2")["name"].tolist() == ["w/cell-2", "w/cell-3"]
    assert rltrack.runs(where="steps=10")["name"].tolist() == ["w"]

    def verdict():
        return client.get_run(sweep.run_id).data.tags[DESCRIPTION].partition("\n")[0]

    assert f"(cell-1), with {cells.score[1]:.3g}**" in verdict()
    assert "level with 1 other cell" in verdict()
    worse, better = rltrack.get("w/cell-3").runs.sort_values("final_return").itertuples()
    client.delete_run(worse.run_id)
    cli("sync")
    assert f"(cell-3), with {better.final_return:.3g}**" in verdict()
    assert client.get_run(cells.run_id[3]).data.metrics["score"] == better.final_return
    client.delete_run(cells.run_id[3])
    cli("sync")
    assert "cell-3" not in verdict()
    assert len(sweep.cells) == 3
