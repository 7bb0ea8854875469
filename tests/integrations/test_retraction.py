"""After a resume that goes another way, nothing is left of the points that it abandoned."""

import shutil
from statistics import fmean

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rltrack
from rltrack.integrations.mlflow import ui
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.integrations.mlflow.store import open_client
from rltrack.storage.record import RunRecord
from support import train
from support.envs import Dial
from support.ports import free_port

pytestmark = pytest.mark.usefixtures("no_plots")
SLOW = pytest.mark.slow


class Moody(Dial):
    """Replays its observations exactly, so only its rewards show that the mood has changed."""

    mood, breaks = 1.0, True

    def respond(self, action):
        reward, *ending = super().respond(action)
        if self.breaks and self.lifetime == 58:
            raise RuntimeError("the motor is on fire")
        return reward * self.mood, *ending


@pytest.fixture(
    params=["embedded", *(pytest.param(one, marks=SLOW) for one in ("database", "server"))]
)
def client(request, mlflow, empty_store, tmp_path, monkeypatch):
    shutil.copy(empty_store / "mlflow.db", tmp_path / "shared.db")
    uri, port = f"sqlite:///{tmp_path}/shared.db", free_port()
    if request.param == "server":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        with ui.serve(uri, port, tmp_path):
            yield open_client()
        return
    if request.param == "database":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    yield open_client()


def crash(cli, monkeypatch, *, then_mood, **config):
    """At step 58, with a checkpoint at step 40."""
    small = {"steps": 70, "agent.hidden": [4], "agent.learning_starts": 65, "engine": "eager"}
    config = {"checkpoint.every": 40, "eval.every": 25, "loggers": ["mlflow"], **small, **config}
    with pytest.raises(rltrack.RunFailedError):
        train("dqn", f"{__name__}:Moody", name="moody", **config)
    monkeypatch.setattr(Moody, "breaks", False)
    monkeypatch.setattr(Moody, "mood", then_mood)
    return cli("runs", "moody", "--json").data


def curve(client, run_id, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run_id, key))


def test_all_agree_with_the_monitor_file_and_a_users_additions_stay(client, cli, monkeypatch):
    before = crash(cli, monkeypatch, then_mood=2.0, seeds="0-1")
    for run_id in (before["run_id"], before["runs"][0]["run_id"]):
        client.set_tag(run_id, "mlflow.note.content", "My note")
        client.log_metric(run_id, "mine", 7, step=50)
        client.log_param(run_id, "reviewer", "Ann")
        client.log_text(run_id, "My file", "notes/mine.txt")
    group = RunRecord.read(rltrack.resume("moody").folder)
    seeds = group.seeds()

    for seed in seeds:
        episodes = list(zip(seed.episodes().step, seed.episodes().r, strict=True))
        assert episodes == [(step, 5 if step <= 40 else 10) for step in range(5, 71, 5)]
        assert list(seed.metric("train/episode_return").items()) == episodes
        assert client.get_run(run_id_of(seed)).data.tags["mlflow.parentRunId"] == run_id_of(group)
    for key in ("eval/return_mean", "train/rolling_return"):
        mean = fmean(seed.metric(key)[50] for seed in seeds)
        assert group.metric(key)[50] == mean > 5
    for run in (group, *seeds):
        for key, series in run.metrics().items():
            assert curve(client, run_id_of(run), key) == list(series.items())
    for run in (group, seeds[0]):
        found = client.get_run(run_id_of(run))
        assert found.info.status == "FINISHED"
        assert found.data.tags["mlflow.note.content"] == "My note"
        assert (found.data.params["reviewer"], found.data.metrics["mine"]) == ("Ann", 7)
        assert client.list_artifacts(run_id_of(run), "notes")[0].path == "notes/mine.txt"
    assert len(client.search_runs([found.info.experiment_id])) == 3
    assert (run_id_of(group) == before["run_id"]) == (client.tracking_uri.endswith("mlflow.db"))


@pytest.mark.parametrize("client", ["database"], indirect=True)
def test_an_exact_resume_stays_in_its_run(client, cli, monkeypatch):
    before = crash(cli, monkeypatch, then_mood=1.0)
    assert rltrack.resume("moody").run_id == before["run_id"]
    assert len(curve(client, before["run_id"], "train/episode_return")) == 14


@SLOW
@pytest.mark.parametrize(("mood", "solved"), [(0.0, None), (3.0, "50")])
def test_only_the_attempt_that_stands_has_solved_the_env(mood, solved, mlflow, cli, monkeypatch):
    config = {"stop.threshold": 4.9, "stop.window": 10, "stop.solved": False}
    run_id = crash(cli, monkeypatch, then_mood=mood, **config)["run_id"]
    assert mlflow.get_run(run_id).data.tags["rltrack.solved_step"] == "50"
    rltrack.resume("moody")
    assert mlflow.get_run(run_id).data.tags.get("rltrack.solved_step") == solved


@SLOW
def test_an_attempt_that_stops_sooner_leaves_no_later_points(mlflow, cli, monkeypatch):
    config = {"stop.threshold": 9, "stop.window": 1, "stop.solved": True}
    crash(cli, monkeypatch, then_mood=2.0, loggers=["mlflow", "tensorboard"], **config)
    result = rltrack.resume("moody")
    returns = list(zip(result.episodes().step, result.episodes().r, strict=True))
    assert returns[-1] == (45, 10)
    assert result.metrics().step.max() == 45
    assert mlflow.get_run(result.run_id).data.metrics["train/episode_return"] == 10
    assert curve(mlflow, result.run_id, "train/episode_return") == returns
    events = EventAccumulator(str(result.folder)).Reload().Scalars("train/episode_return")
    assert [(event.step, event.value) for event in events] == returns
