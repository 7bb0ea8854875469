"""No text of a run's reaches the terminal as an escape code."""

import io
import re
import sys

import pytest

from rltrack.config.schema import Component
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from rltrack.tracking.shipping import shipping
from rltrack.tracking.writer import RunWriter
from rltrack_builtin.loggers.display import display
from support import quick_flags
from support.envs import Dial
from support.records import store_run, write_monitor
from support.studies import study_flags

pytestmark = pytest.mark.usefixtures("no_plots")

CODES = "<\r\x1b]0;title\x07\x9b2J>"
IN_A_NAME = "]0;title\x9b2J" if sys.platform == "win32" else CODES  # its file names allow no more
SHOWN = "<  ]0;title  2J>"


class Loud(Dial):
    def __init__(self, fails=False, **kwargs):
        super().__init__(**kwargs)
        self.fails = fails

    def respond(self, action):
        if self.lifetime == 1:
            print(f"printed {CODES}")
        if self.lifetime == 8 and self.fails:
            raise RuntimeError(f"raised {CODES}")
        return super().respond(action)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def assert_plain(text):
    assert "]0;title" in text
    assert not re.search("[\x1b\x07\x9b\r]", text)


def test_what_an_env_prints_and_raises(cli):
    flags = [*quick_flags(loggers="console", steps=20), "--set=env.kwargs.fails=true", "--name=run"]
    output = cli("train", "dqn", f"{__file__}:Loud", *flags, "--debug", code=1).stderr
    assert f"printed {SHOWN}" in output
    assert f"RuntimeError: raised {SHOWN}" in output
    assert_plain(output)
    assert_plain(cli("runs", "run").output)


def test_params_and_the_headers_of_monitor_files(cli, mlflow):
    store_run("a", [1.0], env=CODES, agent=CODES, **{CODES: CODES})
    write_monitor(f"logs{IN_A_NAME}/monitor.csv", [1], env=CODES)
    assert_plain(cli("import", f"logs{IN_A_NAME}", "--name=old", "--experiment=old").output)
    for command in (["runs"], ["runs", "a"], ["runs", "old"], ["compare", "a", "old"]):
        assert_plain(cli(*command).output)


def test_warnings(home, caplog, cli):
    store_run("a", [1.0])
    (home / "runs" / IN_A_NAME).mkdir()
    (home / "runs" / IN_A_NAME / "manifest.json").write_text("{}")
    cli("runs")
    assert_plain(caplog.records[0].getMessage())


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_the_console_logger(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := stream())
    monkeypatch.setenv("TERM", "xterm")
    display.cache_clear()
    home = Home()
    home.create("s", "", Manifest(kind="run", config={"loggers": [{"name": "console"}]}))
    common = {"name": CODES, "experiment": "", "description": ""}
    key = f"[/bold]{CODES}"
    space = {f"tune.space.{key}": ""}
    study = RunWriter.open(home.folder("s"), kind="study", params=space, tags={}, **common)
    tags = {"rltrack.trial": "0"}
    trial = RunWriter.open(
        study.folder / "trial-0", kind="trial", params={key: CODES}, tags=tags, **common
    )
    with shipping(study.folder, [Component(name="console")]):
        study.tags({"rltrack.total_trials": "1"})
        trial.tags({"rltrack.total_steps": "1"})
        trial.metrics(1, {"eval/return_mean": 1})
        study.say(f"said {CODES}")
    if screen.isatty():
        display().refresh()
        display().stop()
        assert f"[/bold]{SHOWN}" in screen.getvalue()
    display.cache_clear()
    assert f"said {SHOWN}" in screen.getvalue()
    assert not re.search("\x1b]|\x07|\x9b", screen.getvalue())


@pytest.mark.slow
@pytest.mark.parametrize("subprocesses", [False, True])
def test_what_an_env_prints_in_other_processes(subprocesses, cli, capfd, workers_skip_plots):
    flags = study_flags(**{"tune.trials": 1, "seeds": 0, "env.subprocesses": subprocesses})
    cli("tune", "dqn", f"{__file__}:Loud", *flags)
    assert_plain(capfd.readouterr().err)
