"""The loggers against TensorBoard's own reader, and against a real Visdom server."""

import json
import os
import shutil
import socket
import subprocess
from collections import defaultdict
from urllib.request import urlopen

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

import rltrack
from rltrack.config.schema import Component
from rltrack.storage.record import RunRecord
from rltrack.testing import check
from rltrack.tracking.shipping import LoggerTarget, Shipper
from rltrack.tracking.writer import RunWriter
from support import train
from support.ports import free_port
from support.processes import wait_until
from support.records import store_run

pytestmark = pytest.mark.usefixtures("no_plots")


def train_with(logger, **config):
    small = {"agent.learning_starts": 100, "agent.train_freq": 20, "agent.hidden": [8]}
    config = {"name": "first", "steps": 200, "seeds": "0-1", "loggers": [logger]} | small | config
    return train("dqn", "CartPole-v1", **config)


def journaled(folder):
    metrics = RunRecord.read(folder).metrics()
    assert metrics
    return {key: list(series.items()) for key, series in metrics.items()}


def forget_deliveries(folder):
    """As if the process had died between delivering and noting that it had."""
    for cursors in list(folder.rglob("delivered")):
        shutil.rmtree(cursors)


def assert_tensorboard_has_all(folder):
    reader = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    found = {
        key: [(event.step, event.value) for event in reader.Scalars(key)]
        for key in reader.Tags()["scalars"]
    }
    assert found == {
        key: [(step, pytest.approx(value, rel=1e-6)) for step, value in points]
        for key, points in journaled(folder).items()
    }


def test_tensorboard_has_each_point_once_after_a_resume_and_a_repeat(cli):
    folder = train_with("tensorboard").folder
    rltrack.resume("first", steps=300)
    forget_deliveries(folder)
    cli("sync")
    found = EventMultiplexer().AddRunsFromDirectory(str(folder.parent)).RunPaths()
    assert sorted(found) == ["first", f"first{os.sep}seed-0", f"first{os.sep}seed-1"]
    for name in found:
        assert_tensorboard_has_all(folder.parent / name)
    assert journaled(folder / "seed-0")["test/final_return"][-1][0] == 300


@pytest.mark.parametrize("tail", [b"", bytes(64)], ids=["cut", "zeroed"])
@pytest.mark.parametrize("kept_bytes", [5, 301])
def test_tensorboard_repairs_a_torn_event_file(cli, kept_bytes, tail):
    folder = train_with("tensorboard", seeds=0).folder
    (events,) = folder.glob("*tfevents*")
    whole = events.read_bytes()
    events.write_bytes(whole[:kept_bytes] + tail)
    forget_deliveries(folder)
    cli("sync")
    assert events.read_bytes() == whole


@pytest.mark.parametrize("url", ["logs.invalid:80", "file:///tmp", "http://me:secret@logs.invalid"])
def test_visdom_refuses_an_address_that_it_cannot_use(cli, url):
    logger = f"--set=loggers=[{{name: visdom, url: '{url}'}}]"
    result = cli("train", "dqn", "CartPole-v1", "--dry-run", logger, code=2)
    assert "should be" in result.stderr
    assert "secret" not in result.stderr


class VisdomServer:
    def __init__(self, python, folder):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        # Visdom's own commands would first download scripts, and listen on all interfaces.
        self.command = [python, "-c", "from visdom.server.run_server import main; main()"]
        self.command += ["-bind_local", "-port", str(self.port), "-env_path", str(folder)]

    def start(self):
        self.process = subprocess.Popen(self.command)
        wait_until(self.is_listening, self.process)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def curves(self, environment):
        """For each metric, the points of every line that shows it."""
        request = json.dumps({"eid": environment, "win": None}).encode()
        with urlopen(f"{self.url}/win_data", request) as response:
            windows = json.load(response).values()
        lines = defaultdict(list)
        for window in windows:
            for line in window["content"]["data"]:
                lines[window["title"]].append(list(zip(line["x"], line["y"], strict=True)))
        return lines

    def assert_has_all(self, folder):
        for environment, run in [("first", folder), ("first_seed-1", folder / "seed-1")]:
            expected = {key: [points] for key, points in journaled(run).items()}
            assert self.curves(environment) == expected


@pytest.fixture
def visdom(tmp_path, monkeypatch):
    if not (python := os.environ.get("RLTRACK_VISDOM_PYTHON")):
        pytest.skip("RLTRACK_VISDOM_PYTHON names no interpreter with visdom; .ci/run makes one")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = VisdomServer(python, tmp_path / "visdom")
    server.start()
    yield server
    server.stop()


@pytest.mark.slow
def test_visdom_has_each_point_once_after_an_outage_and_a_repeat(visdom, cli, caplog):
    folder = train_with({"name": "visdom", "url": visdom.url}).folder
    visdom.assert_has_all(folder)

    visdom.stop()
    assert rltrack.resume("first", steps=300).status == "FINISHED"
    assert "rltrack sync first" in caplog.text
    visdom.start()
    cli("sync")
    visdom.assert_has_all(folder)

    forget_deliveries(folder)
    cli("sync")
    visdom.assert_has_all(folder)


@pytest.mark.slow
def test_visdom_keeps_apart_two_runs_of_one_name(visdom):
    logger, key = {"name": "visdom", "url": visdom.url}, "train/episode_return"
    folders = [train_with(logger, seeds=seed, home=f"home-{seed}").folder for seed in (0, 1)]
    assert visdom.curves("first")[key] == [journaled(folder)[key] for folder in folders]


@pytest.mark.slow
def test_visdom_passes_the_plugin_checks(visdom):
    check("visdom", logger={"url": visdom.url})


def test_the_console_follows_a_study_that_has_no_set_number_of_trials(capsys):
    writer = RunWriter(store_run("race", []))
    writer.tags({"rltrack.total_trials": "none"})
    writer.say("Trial 0 scored 5")
    shipper = Shipper(
        writer.folder, LoggerTarget(Component(name="console"), writer.folder.parents[1])
    )
    shipper.catch_up()
    assert (shipper.failure, capsys.readouterr().err) == (None, "Trial 0 scored 5\n")
