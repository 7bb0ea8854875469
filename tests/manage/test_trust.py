"""A config from an archive or a server calls only what is installed, until the user consents."""

import io
import json
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch

import rltrack
from rltrack.config.trust import calls_in
from rltrack.config.yaml_io import parse_yaml
from support import train

pytestmark = pytest.mark.usefixtures("no_plots")

_STAND_IN = """
import pathlib, gymnasium

pathlib.Path("imported").touch()

def make(word=""):
    pathlib.Path("called").write_text(word)
    return gymnasium.make("CartPole-v1")

def act(obs):
    return 0
"""
TINY = {"steps": 10, "engine": "eager"}


@pytest.mark.parametrize(
    ("config", "call"),
    [
        ({"env": {"id": "m:f", "kwargs": {"a": {"b": [1]}}}}, "env: m:f(a.b=[1])"),
        ({"env": {"id": "m:f"}, "eval": {"env_kwargs": {"a": 1}}}, "env: m:f(a=1)"),
        ({" Env.ID": b"m:Env-v0", "env.kwargs.a": 1}, "env: m:Env-v0(a=1)"),
        ({"env": "unity:./game"}, "env: unity:./game()"),
        ({"env": "rltrack:/../m.py:f"}, "env: rltrack:/../m.py:f()"),
        ({"env": "${secret:a}"}, "env: ${secret:a}()"),
        ({"env": {"wrappers": [{"name": "A"}, {"name": "m:W", "a": 1}]}}, "env.wrappers: m:W(a=1)"),
        ({"env.wrappers": ["RecordVideo"]}, "env.wrappers: RecordVideo()"),
        ({"env": {"kwargs": {"a": [{"b": "python@m:f"}]}}}, "env.kwargs.a.b: is given m:f"),
        ({"env.kwargs": {'python@"python\\u0040m:f"': 1}}, "is given m:f"),
        ({"env.kwargs.a": "pyt${secret:b}"}, "env.kwargs.a: is given pyt${secret:b}"),
        ({"experiment": "${env:KEY}"}, "experiment: reads your variable KEY"),
        ({"env": {"python": "./run"}}, "env.python: starts ./run"),
        ({"env": {"import_paths": ["a.zip/run"]}}, "env.import_paths: imports from a.zip/run"),
        ({"agent": {"name": "dqn", "encoder": {"name": "m:E"}}}, "agent.encoder: m:E()"),
        ({"callbacks": {"c": {"name": "m:C", "a": 1}}}, "callbacks.c: m:C(a=1)"),
        ({"cells": [{"config": {"noise": {"name": "m:N"}}}]}, "noise: m:N()"),
        ({"tune": {"objective": ["final", "min:m:f"]}}, "tune.objective: min:m:f()"),
        ({"tune": {"sampler": "max:f"}}, "tune.sampler: max:f()"),
        ({"tune": {"space": {"buffer.name": 'choice(a, "m\\x3aB")'}}}, "buffer: m:B()"),
        ({"tune": {"tries": [{"env.wrappers": [{"name": "m:W"}]}]}}, "env.wrappers: m:W()"),
    ],
)
def test_each_way_to_name_code_is_shown(config, call):
    [found] = calls_in(config)
    assert found.endswith(call)


def test_what_is_installed_needs_no_consent():
    kwargs = {"agent": "a:b", "name": "c:d", "url": "db://me:${secret:url}@host"}
    config = {
        "env": {"id": "ALE/Pong-v5", "kwargs": kwargs, "wrappers": [{"name": "TimeLimit"}]},
        "agent": {"name": "rltrack:dqn"},
        "noise": {"name": "rltrack_builtin.noise.epsilon:EpsilonGreedy"},
        "tune": {"objective": ["min:seconds"], "space": {"noise.name": "choice(ou, normal)"}},
    }
    assert calls_in(config) == []


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """An installed module that leaves a file when it is imported, and when it is called."""
    Path("site").mkdir()
    Path("site/stand_in.py").write_text(_STAND_IN)
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield
    sys.modules.pop("stand_in", None)


def edited(change):
    """The archive of a run on CartPole, with each entry's bytes changed."""
    train("dqn", "CartPole-v1", name="a", **TINY)
    rltrack.pack("a", "a.zip")
    with zipfile.ZipFile("a.zip") as old, zipfile.ZipFile("b.zip", "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return "b.zip"


def with_another_env(name, content):
    if name == "run/manifest.json":
        config = (data := json.loads(content))["config"]
    elif name == "run/config.yaml":
        config = data = parse_yaml(content.decode(), name).data
    else:
        return content
    config["env"] |= {"id": "stand_in:make", "kwargs": {"word": "hello"}}
    config["log_code"] = True
    return json.dumps(data)


@pytest.mark.usefixtures("stand_in")
def test_an_edited_archive_calls_nothing_until_it_is_trusted(cli, home):
    shown = "env: stand_in:make(word='hello')"
    assert shown in cli("import", edited(with_another_env), "--name=b").stdout
    commands = [
        ["eval", "b"],
        ["resume", "b", "--steps=20"],
        ["train", "--like=b", "--dry-run"],
        ["train", "--fork=b", "--steps=30", "--dry-run"],
        ["train", home / "runs/b/config.yaml", "--dry-run"],
    ]
    others = [["ablate", "b"], *([verb, home / "runs/b/config.yaml"] for verb in ("tune", "sweep"))]
    for command in (*commands, *others):
        assert shown in cli(*command, code=2).stderr
    assert rltrack.load("b").step == 10  # which makes no env
    cli("train", "dqn", "CartPole-v1", "--set=preset=none", "--init=b", "--dry-run")
    assert not Path("imported").exists()

    for command in commands:
        Path("called").unlink(missing_ok=True)
        assert "log_code: true" not in cli(*command, "--trust").stdout
        assert Path("called").read_text() == "hello"
    with pytest.raises(rltrack.InputError, match="--trust"):  # consent was for those commands
        rltrack.evaluate("b")
    rltrack.import_("b.zip", name="c", trust=True)
    assert rltrack.evaluate("c").mean > 0
    rltrack.pack("c", "c.zip")
    rltrack.import_("c.zip", name="d")
    assert shown in cli("eval", "d", code=2).stderr


@pytest.mark.usefixtures("stand_in")
def test_a_checkpoint_names_no_agent_unasked(cli, home):
    def with_another_agent(name, content):
        if name.endswith("best.pt"):
            snapshot = torch.load(io.BytesIO(content)) | {"agent": {"name": "stand_in:act"}}
            torch.save(snapshot, file := io.BytesIO())
            return file.getvalue()
        return content

    rltrack.import_(edited(with_another_agent), name="b")
    best = home / "runs/b/checkpoints/best.pt"
    loose = shutil.copy(best, "loose.pt")
    exports = (["export", source, "-o", "p.pt2"] for source in ("b", best, loose))
    for command in (["eval", "b"], ["resume", "b"], *exports):
        assert "agent: stand_in:act()" in cli(*command, code=2).stderr
    assert not Path("imported").exists()
    assert rltrack.load("b", "final").step == 10


def test_a_run_from_a_server_needs_consent_too(cli, home, mlflow, monkeypatch):
    config = {"env.kwargs.level": 2, "loggers": ["mlflow"]}
    train("dqn", "support.envs:Dial", name="a", **config, **TINY)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.tracking_uri)
    monkeypatch.setenv("RLTRACK_HOME", "theirs")
    for command in (["eval", "a"], ["train", "--like=a"]):
        assert "env: support.envs:Dial(level=2)" in cli(*command, code=2).stderr
    assert rltrack.evaluate("a", trust=True).mean == 10
    assert "without log_code" in cli("eval", "a", "--stored-code", code=2).stderr
