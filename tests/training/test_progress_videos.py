"""Videos that are made while a run trains."""

import signal
import time
from concurrent.futures import Future
from pathlib import Path

import pytest
import torch
from imageio_ffmpeg import count_frames_and_secs

import rltrack
from rltrack.errors import RunFailedError
from rltrack.storage.journal import Journal
from rltrack.training.callbacks import videos as progress_videos
from support import train, weights_of

SMALL = {"steps": 100, "engine": "eager", "agent.hidden": [4], "video.episodes": 1, "name": "run"}
pytestmark = pytest.mark.usefixtures("no_plots")


class Clock:
    """Stands in for `time`. A step takes `pace` seconds."""

    now, pace = 0.0, 0.0

    def monotonic(self):
        return self.now


class Ticks(rltrack.Callback):
    interval = 1

    def on_interval(self, run):
        progress_videos.time.now = run.step * progress_videos.time.pace


class InstantQueue:
    """Says that each video took 8 seconds."""

    failure = None

    def __init__(self, job, keeps_process):
        self.seconds = []

    def submit(self, snapshot, seed, longest):
        self.seconds.append(8)
        video, path = Future(), Path(f"{seed}-{snapshot['step']}.mp4")
        path.write_text(path.stem)
        video.set_exception(self.failure) if self.failure else video.set_result(path)
        return video

    def close(self):
        pass


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(progress_videos, "VideoQueue", InstantQueue)
    monkeypatch.setattr(progress_videos, "time", Clock())
    monkeypatch.setattr("rltrack.training.callbacks.results.Video.on_end", lambda *_: None)
    return progress_videos.time


def filmed_steps(folder):
    names = [event.get("name", "") for event, _ in Journal(folder).read()]
    return [int(Path(name).stem[5:]) for name in names if name.startswith("videos/step-")]


@pytest.mark.parametrize(
    ("minutes", "steps"), [(3, []), (10, [40]), (30, [20, 40, 60, 80]), (600, [5, 20, 40, 60, 80])]
)
def test_by_default_a_run_gets_the_videos_that_it_can_afford(clock, minutes, steps):
    clock.pace = minutes * 60 / 100
    result = train("dqn", "support.envs:Dial", callbacks=[f"{__file__}:Ticks"], **SMALL)
    assert filmed_steps(result.folder) == steps
    assert 8 * len(steps) < 0.03 * minutes * 60


def test_every_seed_is_filmed_on_request_and_the_parent_shows_the_median(clock):
    config = SMALL | {"video.every": "4e1", "eval.every": 40, "seeds": "0-2"}
    result = train("dqn", "CartPole-v1", **config)
    assert filmed_steps(result.folder) == filmed_steps(result.folder / "seed-2") == [40, 80]
    scores = result.metrics().query("key == 'eval/return_mean' and step == 80")
    median = scores.sort_values("value", kind="stable").seed.iloc[1]
    assert (result.folder / "videos/step-000000080.mp4").read_text() == f"{median}-80"


@pytest.mark.parametrize("config", [{"video.every": 0}, {"video.every": 10, "video.episodes": 0}])
def test_filming_can_be_turned_off(clock, config):
    clock.pace = 1000
    result = train("dqn", "support.envs:Dial", callbacks=[f"{__file__}:Ticks"], **SMALL | config)
    assert filmed_steps(result.folder) == []


@pytest.mark.parametrize(("exclusive", "reason"), [(False, "no lens"), (True, "only instance")])
def test_filming_that_cannot_be_done_costs_one_warning(clock, monkeypatch, exclusive, reason):
    monkeypatch.setattr(InstantQueue, "failure", RunFailedError("There is no lens."))
    config = SMALL | {"video.every": 10, "env.exclusive": exclusive}
    result = train("dqn", "support.envs:Dial", **config)
    assert (result.status, filmed_steps(result.folder)) == ("FINISHED", [])
    assert (result.folder / "run.log").read_text().count(reason) == 1


class AwaitsVideo(rltrack.Callback):
    """Holds step 60 back until a video has arrived."""

    interval = 60

    def on_interval(self, run):
        deadline = time.monotonic() + 300
        while run.step == 60 and not any(Path("tmp").glob("*/[!.]*.mp4")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        if run.step == 120:
            signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
def test_real_videos_arrive_in_mlflow_during_training_and_change_nothing(mlflow, home, monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("tmp").absolute()))
    config = SMALL | {"steps": 160, "agent.learning_starts": 10, "agent.train_freq": 1}
    filmed = {"video.every": 50, "loggers": ["mlflow"], "callbacks": [f"{__file__}:AwaitsVideo"]}
    with pytest.raises(KeyboardInterrupt):
        train("dqn", "CartPole-v1", **config | filmed)
    assert not list(Path("tmp").glob("rltrack-*"))
    result = rltrack.resume("run")
    videos = [one.path for one in mlflow.list_artifacts(result.run_id, "videos")]
    assert {"videos/step-000000050.mp4", "videos/step-000000150.mp4"} <= set(videos)
    assert count_frames_and_secs(result.folder / "videos/step-000000150.mp4")[0] > 5

    plain = train("dqn", "CartPole-v1", **config | {"name": "plain", "video.episodes": 0})
    torch.testing.assert_close(weights_of(result.folder), weights_of(plain.folder), rtol=0, atol=0)
