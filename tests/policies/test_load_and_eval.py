import shutil
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest

import rltrack
from rltrack.integrations.mlflow import ui
from support import QUICK, train
from support.ports import free_port

SMALL = {"steps": 20, "engine": "eager", "agent.hidden": [8], "eval.test_episodes": 3}


@pytest.fixture
def run():
    return train("dqn", "CartPole-v1", name="run", seeds="0-2", **SMALL)


def test_eval_repeats_the_test_score_of_the_seed_that_evaluated_best(cli, run):
    evaluations = run.metrics().query("key == 'eval/return_mean'")
    data = cli("eval", "run", "--json").data
    assert data["seed"] == evaluations.loc[evaluations.value.idxmax(), "seed"]
    assert (data["episodes"], data["mean"]) == (3, run.runs.best_return[data["seed"]])
    final = rltrack.evaluate("run", "final", seed=2)
    assert final.mean == run.runs.final_return[2]
    assert "below the threshold for solved, 475" in cli("eval", "run").stdout


@pytest.mark.parametrize("video", ["out.mp4", "out.gif"])
def test_eval_joins_the_episodes_in_one_video(cli, run, video):
    data = cli("eval", "run", "--episodes=2", "--video", video, "--plot=p.svg", "--json").data
    frames, _ = imageio_ffmpeg.count_frames_and_secs(video)
    assert frames == sum(data["lengths"]) + 2  # each episode's last state too
    assert "Solved (475)" in Path("p.svg").read_text()


def test_plots_and_videos_show_in_a_notebook():
    run = train("dqn", "CartPole-v1", name="run", **SMALL, **{"video.episodes": 1})
    assert run.video()._repr_html_().startswith('<video src="data:video/mp4;base64,')
    assert run.plot(window=2)._repr_png_()[0].startswith(b"\x89PNG")
    shown = rltrack.evaluate("run", episodes=1, video="v.mp4")._repr_html_()
    assert (shown.count("<img"), shown.count("<video")) == (1, 1)


def test_a_loaded_policy_drives_the_env_and_explains_misuse(run):
    policy = rltrack.load(run.folder / "seed-1/checkpoints/final.pt")
    env = gymnasium.make("CartPole-v1")
    obs, info = env.reset(seed=0)
    assert env.step(policy(obs))[1] == 1
    assert policy(obs.tolist()) == rltrack.load("run", "final", seed=1)(obs)
    with pytest.raises(rltrack.InputError, match=r"shape \(4,\)"):
        policy(np.zeros(5))
    with pytest.raises(rltrack.InputError, match="gives a pair"):
        policy((obs, info))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rum"], "Did you mean 'run'"),
        (["run", "--seed=7"], "only 0, 1, 2"),
        (["run", "--video=v.avi"], ".mp4"),
        (["run", "--seed=1", "--checkpoint=final"], "no final checkpoint"),
        (["run", "--seed=1"], "damaged"),
        (["mine"], "did not train"),
    ],
)
def test_bad_input(cli, run, monkeypatch, arguments, message):
    monkeypatch.setenv("RLTRACK_LOG_PLOTS", "false")
    rltrack.track(gymnasium.make("CartPole-v1"), "mine", loggers=[]).close()
    (run.folder / "seed-1/checkpoints/final.pt").unlink()
    (run.folder / "seed-1/checkpoints/best.pt").write_bytes(b"junk")
    assert message in cli("eval", *arguments, code=2).stderr


@pytest.mark.slow
def test_a_study_outlasts_an_outage_and_serves_another_machine(cli, home, tmp_path, monkeypatch):
    import mlflow.pyfunc

    port, folder = free_port(), tmp_path / "server"
    folder.mkdir()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("RLTRACK_LOG_MODEL", "true")
    search = {"trials": 1, "workers": 1, "confirm": {"top": 1, "n_seeds": 1, "n_test_seeds": 2}}
    config = QUICK | SMALL | {"loggers": ["mlflow"], "seeds": 0, "tune": search}
    study = rltrack.tune("td3", "Pendulum-v1", name="study", **config)
    assert (study.status, study.model_uri) == ("FINISHED", None)
    obs = np.random.default_rng(0).normal(size=(33, 3))
    expected, score = rltrack.load("study")(obs), rltrack.evaluate("study").mean

    with ui.serve(f"sqlite:///{folder}/server.db", port, folder):
        cli("sync")
        uri = cli("runs", "study", "--json").data["model_uri"]
        shutil.rmtree(home)
        assert np.array_equal(rltrack.load("study")(obs), expected)
        assert cli("eval", "study", "--json").data["mean"] == score
        assert cli("compare", "study", "--json").data["groups"][0]["seeds"] == 2
        model = mlflow.pyfunc.load_model(uri)
        for rows in (obs[:1], obs, pd.DataFrame(obs), obs.tolist()):
            assert model.predict(rows) == pytest.approx(expected[: len(rows)], abs=1e-5)
    assert "Cannot read from MLflow" in cli("eval", "study", code=1).stderr
