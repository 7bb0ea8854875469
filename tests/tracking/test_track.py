import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rltrack
from rltrack.analysis.results import read_result
from rltrack.storage.home import Home
from support import subprocess_env


class Countdown(gymnasium.Env):
    """Each episode lasts `length` steps, and pays 2 for each."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3, render_mode=None):
        self.length, self.render_mode = length, render_mode

    def reset(self, *, seed=None, options=None):
        self.left = self.length
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 2.0, self.left == 0, False, {}

    def render(self):
        return np.full((16, 16, 3), self.left % 256, np.uint8)


@pytest.fixture(autouse=True)
def quick(monkeypatch, request):
    if "mlflow" not in request.fixturenames:
        monkeypatch.setenv("RLTRACK_LOG_PLOTS", "false")


def play(env, episodes):
    for _ in range(episodes):
        env.reset()
        while not any(env.step(0)[2:4]):
            pass


def result(name="mine"):
    return read_result(name, Home())


def test_a_hand_written_loop_gets_everything(mlflow, cli):
    made = gymnasium.make("CartPole-v1", render_mode="rgb_array")
    params = Namespace(lr=np.float32(0.5), net={"hidden": (8, 8)}, out=Path("a"))
    with rltrack.track(made, "mine", params=params) as env:
        play(env, 3)
        env.log_metrics({"loss/td": torch.tensor(0.25, requires_grad=True)})
        Path("weights.pt").write_bytes(b"weights")
        env.log_checkpoint("weights.pt")

    [seed] = cli("runs", "mine", "--json").data["runs"]
    run, episodes = mlflow.get_run(seed["run_id"]), result().episodes()
    assert (run.info.status, seed["episodes"], seed["steps"]) == ("FINISHED", 3, episodes.l.sum())
    logged = {"env.id": "CartPole-v1", "lr": "0.5", "net.hidden": "[8, 8]", "out": "a"}
    assert run.data.params == logged
    assert run.data.metrics["loss/td"] == 0.25
    assert run.data.metrics["train/rolling_return"] == pytest.approx(episodes.r.mean())
    files = Path(mlflow.download_artifacts(seed["run_id"], "", "."))
    for name in ("episodes.monitor.csv", "plots/training.png", "videos/latest.mp4"):
        assert (files / name).stat().st_size
    assert (files / "checkpoints/weights.pt").read_bytes() == b"weights"
    assert cli("compare", "mine", "--json").data["groups"][0]["mean"] == episodes.r.mean()
    assert "your own code" in cli("resume", "mine", code=2).stderr


def test_an_abandoned_episode_counts_its_steps_but_not_its_return():
    with rltrack.track(Countdown(), "mine", loggers=[]) as env:
        env.reset()
        env.step(0)
        play(env, 1)
        play(env.share(Countdown(2)), 1)
        assert result().status == "RUNNING"
    assert result().episodes()[["r", "l", "step"]].to_numpy().tolist() == [[6, 3, 4], [4, 2, 6]]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_envs_in_every_autoreset_mode(mode):
    copies = [lambda n=n: Countdown(n, "rgb_array") for n in (2, 3)]
    with rltrack.track(SyncVectorEnv(copies, autoreset_mode=mode), "mine", loggers=[]) as env:
        env.reset()
        for _ in range(11 if mode is AutoresetMode.NEXT_STEP else 9):
            ended = env.step(np.zeros(2, int))[2]
            if mode is AutoresetMode.DISABLED and ended.any():
                env.reset(options={"reset_mask": ended})
    episodes = result().episodes()
    assert sorted(zip(episodes.l, episodes.r, strict=True)) == [(2, 4)] * 4 + [(3, 6)] * 3
    assert result().runs.steps[0] == (17 if mode is AutoresetMode.NEXT_STEP else 18)
    assert (result().folder / "videos/latest.mp4").exists()


@pytest.mark.parametrize(
    ("error", "status"),
    [(ValueError("boom"), "FAILED"), (KeyboardInterrupt(), "KILLED"), (SystemExit(0), "FINISHED")],
)
def test_the_status_is_true(error, status):
    def with_block():
        with rltrack.track(Countdown(), "with", loggers=[]):
            raise error

    def finally_block():
        env = rltrack.track(Countdown(), "finally", loggers=[])
        try:
            raise error
        finally:
            env.close()

    for name, train in (("with", with_block), ("finally", finally_block)):
        with pytest.raises(type(error)):
            train()
        assert result(name).status == status
        assert ("boom" in (result(name).as_json()["error"] or "")) == (status == "FAILED")


def test_long_runs_thin_their_metrics_and_frames():
    with rltrack.track(Countdown(20_000, "rgb_array"), "mine", loggers=[]) as env:
        env.reset()
        for step in range(1, 20_001):
            env.step(0)
            env.log_metrics({"loss/a": step})
    points = result().metrics().query("key == 'loss/a'")
    assert 1000 < len(points) < 4000
    assert points.value.iloc[-1] == 20_000
    frames, _ = imageio_ffmpeg.count_frames_and_secs(result().folder / "videos/latest.mp4")
    assert 125 <= frames <= 250


def test_an_env_that_cannot_render_costs_one_warning():
    broken = Countdown(render_mode="rgb_array")
    broken.render = lambda: 1 / 0
    with rltrack.track(broken, "mine", loggers=[]) as env:
        play(env, 3)
    assert (result().folder / "run.log").read_text().count("ZeroDivisionError") == 1
    assert result().status == "FINISHED"


@pytest.mark.parametrize(
    "arguments", [{"env": "CartPole-v1"}, {"name": "a/b"}, {"params": 3}, {"loggers": ["nope"]}]
)
def test_bad_input_creates_nothing(home, arguments):
    with pytest.raises(rltrack.InputError):
        rltrack.track(**{"env": Countdown()} | arguments)
    assert not (home / "runs").exists()


def test_misuse_is_explained():
    with rltrack.track(Countdown(), "mine", loggers=[]) as env:
        with pytest.raises(rltrack.InputError, match="one number"):
            env.log_metrics({"loss": np.zeros(2)})
        with pytest.raises(rltrack.InputError, match="Save it first"):
            env.log_checkpoint("nowhere.pt")
    with pytest.raises(rltrack.InputError, match="has ended"):
        env.log_metrics({"loss": 1})
    with pytest.raises(rltrack.InputError, match="is taken"):
        rltrack.track(Countdown(), "mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("try: sys.exit(1)\nexcept SystemExit: pass", "FINISHED"),
        ("1 / 0", "FAILED"),
        ("sys.exit(1)", "FAILED"),
        ("os._exit(9)", "KILLED"),
    ],
)
def test_a_script_that_never_closes_its_env(mlflow, cli, ending, status):
    script = f"""
import os, sys, gymnasium, rltrack
env = rltrack.track(gymnasium.make("CartPole-v1"), "mine")
env.reset()
while not env.step(0)[2]: pass
{ending}
"""
    subprocess.run([sys.executable, "-c", script], env=subprocess_env(), check=False)
    if status == "KILLED":
        cli("sync")
    assert mlflow.get_run(result().run_id).info.status == status


@pytest.mark.slow
def test_under_stable_baselines3(mlflow):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.monitor import load_results

    with rltrack.track(gymnasium.make("CartPole-v1", render_mode="rgb_array"), "mine") as env:
        model = sb3.PPO("MlpPolicy", env, n_steps=256, n_epochs=1, seed=0).learn(512)
        model.save("ppo.zip")
        env.log_checkpoint("ppo.zip")
    theirs = [(episode["r"], episode["l"]) for episode in model.ep_info_buffer]
    ours = load_results(result().folder)
    assert list(zip(ours.r, ours.l, strict=True)) == theirs
    assert result().runs.steps[0] == 512
    assert mlflow.get_run(result().run_id).info.status == "FINISHED"
    sb3.PPO.load(result().folder / "checkpoints/ppo.zip")


def values_of(key):
    points = result().metrics().query("key == @key")
    return dict(zip(points.step, points.value, strict=True))


def test_values_that_share_a_step_are_averaged():
    with rltrack.track(Countdown(), "mine", loggers=[]) as env:
        for losses in ([1, 2, 6], [10, 20]):
            play(env, 1)
            for loss in losses:
                env.log_metrics({"loss/a": loss})
                env.log_metrics({"loss/epoch": loss}, step=3)
        play(env, 1)
        assert values_of("loss/a") == {3: 3, 6: 15}
    assert values_of("loss/epoch") == {3: 7.8}


def test_episodes_that_end_together_are_averaged():
    paying = [Countdown(), gymnasium.wrappers.TransformReward(Countdown(), lambda _: 4)]
    copies = SyncVectorEnv([lambda env=env: env for env in paying])
    with rltrack.track(copies, "mine", loggers=[]) as env:
        env.reset()
        for _ in range(3):
            env.step(np.zeros(2, int))
    assert values_of("train/episode_return") == values_of("train/rolling_return") == {6: 9}


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_is_logged_and_reported(mlflow, cli, bad):
    with rltrack.track(Countdown(), "mine", loggers=["mlflow"]) as env:
        play(env, 2)
        for step, loss in enumerate([1, 2, bad, 3, bad, bad], 1_000_000):  # where most are thinned
            env.log_metrics({"loss/a": loss}, step)
    kept = {1_000_000: 1, 1_000_002: bad, 1_000_003: 3, 1_000_004: bad, 1_000_005: bad}
    assert values_of("loss/a") == pytest.approx(kept, nan_ok=True)
    run, text = mlflow.get_run(result().run_id), f"loss/a became {bad} at step 1,000,002."
    assert not run.data.metrics["loss/a"] < 1e300
    assert run.data.tags["rltrack.health.not_finite"] == text
    assert text in cli("compare", "mine", "--json").output
