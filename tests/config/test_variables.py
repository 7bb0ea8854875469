"""`${env:NAME}` in a config."""

from pathlib import Path

import pytest

import rltrack
from rltrack.config.yaml_io import read_yaml
from rltrack.storage.record import RunRecord
from support import QUICK, config_of, quick_flags, train
from support.studies import DIAL_STUDY

pytestmark = pytest.mark.usefixtures("no_plots")

FILE = """
env: {id: ${env:GAME}, kwargs: {level: ${env:LEVEL}}}
agent:
  name: ${env:AGENT}
  lr: ${env:LR}
  double: "${env:DOUBLE}"
  hidden: ${env:HIDDEN}
steps: ${env:STEPS}
seeds: 0-${env:LAST}
experiment: by ${env:AGENT}
"""
VALUES = {
    "GAME": "support.envs:Dial",
    "LEVEL": "2.5",
    "AGENT": "dqn",
    "LR": "3e-3",
    "DOUBLE": "false",
    "HIDDEN": "[4, 4]",
    "STEPS": "2e1",
    "LAST": "1",
}


@pytest.fixture
def file(monkeypatch):
    for name, value in VALUES.items():
        monkeypatch.setenv(name, value)
    Path("run.yaml").write_text(FILE)
    return "run.yaml"


def test_any_value_may_be_a_reference_and_is_stored_as_one(file, cli, home, monkeypatch):
    printed = cli("train", file, *quick_flags(), "--dry-run", "--json").data
    cli("train", file, *quick_flags(), "--name=a")
    stored = read_yaml(home / "runs/a/config.yaml").data
    assert stored == printed
    assert (stored["steps"], stored["agent"]["lr"]) == ("${env:STEPS}", "${env:LR}")
    assert (stored["seeds"], stored["experiment"]) == ("0-${env:LAST}", "by ${env:AGENT}")
    options = rltrack.load("a").module.agent.config
    assert (options.lr, options.double, list(options.hidden)) == (3e-3, False, [4, 4])
    assert cli("eval", "a", "--json").data["mean"] == 12.5

    # What the run is does not change with the variables. What is passed on is read anew.
    for name in ("GAME", "AGENT", "STEPS"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("LAST", "3")
    assert list(rltrack.resume("a", steps=30).runs.steps) == [30, 30]
    assert read_yaml(home / "runs/a/config.yaml").data == stored | {"steps": 30}
    monkeypatch.delenv("LEVEL")
    for command in ("eval", "resume"):
        error = cli(command, "a", code=2).stderr
        assert "env.kwargs.level needs the environment variable LEVEL, which is not set" in error


def test_a_variable_that_differs_makes_another_env(cli, monkeypatch, caplog):
    for name, level in (("easy", "1"), ("hard", "2")):
        monkeypatch.setenv("LEVEL", level)
        config = {"env.kwargs.level": "${env:LEVEL}", "steps": 10, "name": name}
        train("dqn", "support.envs:Dial", **config)
    groups = cli("compare", "x=easy", "x=hard", "--json").data["groups"]
    assert {one["env"]: one["mean"] for one in groups} == {
        "Dial ($LEVEL='#6b86')": 5,
        "Dial ($LEVEL='#d473')": 10,
    }
    cli("eval", "easy")
    assert "${env:LEVEL} changed" in caplog.text
    log = (rltrack.resume("easy", steps=20).folder / "run.log").read_text()
    assert "this resume is not exact" in log
    assert "${env:LEVEL}" in log


@pytest.mark.parametrize(
    ("key", "written", "variable", "value"),
    [
        ("n", "${env:X}", "3", 3),
        ("n", "${ENV: X }", "False", False),
        ("n", "${env:X}", "[1, 2]", [1, 2]),
        ("n", "${env:X}", "007", "007"),
        ("n", "${env:X}", "a: b # c", "a: b # c"),
        ("n", "${env:X}", "${env:X}", "${env:X}"),
        ("n", "${env:X}${env:X}", "3", "33"),
        ("n", ["a${env:X}", {"b": "${env:X}"}], "3", ["a3", {"b": 3}]),
        ("n", "$${env:X} ${X} $X", "3", "${env:X} ${X} $X"),
        ("n", "***", "", "***"),
        ("token", "${env:X}", "987654321", "987654321"),
    ],
)
def test_what_an_env_gets(key, written, variable, value, monkeypatch):
    monkeypatch.setenv("X", variable)
    config = config_of("dqn", "CartPole-v1", **{f"env.kwargs.{key}": written})
    assert config.env.kwargs == {key: value}
    assert config.as_data()["env"]["kwargs"] == {key: written}


@pytest.mark.parametrize(
    ("assignment", "complaint"),
    [
        ("agent.lr=${env:NO_SUCH}", "agent.lr needs the environment variable NO_SUCH"),
        ("loggers=[{name: visdom, url: ${env:NO_SUCH}}]", "loggers.0.url needs the environment"),
        ("env.kwargs.token=${env:EMPTY}", "env.kwargs.token needs the environment variable EMPTY"),
        ("env.kwargs.token=${env:AGENT", "env.kwargs.token has a reference with no end"),
        ("env.kwargs.token=${secret:env.kwargs.token}", "env.kwargs.token needs a secret"),
        ("env.kwargs.url=http://h/?token=***", "env.kwargs.url needs a secret"),
        ("agent.lr=${env:AGENT}", "agent.lr should be a valid number"),
    ],
)
def test_a_missing_value_is_an_error_that_names_the_key(
    assignment, complaint, file, cli, home, monkeypatch
):
    monkeypatch.setenv("EMPTY", "")
    assert complaint in cli("train", file, "--set", assignment, code=2).stderr
    assert not home.exists()


def test_a_list_of_seeds_keeps_the_values_that_it_began_with(monkeypatch):
    monkeypatch.setenv("SOME", "0-1")
    assert config_of("dqn", "CartPole-v1", seeds=["${env:SOME}", 5]).as_data()["seeds"] == [0, 1, 5]


def test_a_reference_that_is_overridden_needs_no_variable(file, cli, monkeypatch):
    monkeypatch.delenv("LEVEL")
    assert "line 2: env.kwargs.level needs" in cli("train", file, code=2).stderr
    config = cli("train", file, "--set=env.kwargs.level=3", "--dry-run", "--json").data
    assert config["env"]["kwargs"] == {"level": 3}


@pytest.mark.parametrize("verb", ["train", pytest.param("tune", marks=pytest.mark.slow)])
def test_a_name_in_a_variable_is_found_as_if_written_out(verb, monkeypatch, workers_skip_plots):
    Path("project").mkdir()
    Path("project/sim.py").write_text("from support.envs import Dial\n")
    Path("project/run.yaml").write_text("env: ${env:GAME}\nagent: ${env:AGENT}\n")
    monkeypatch.setenv("GAME", "./sim.py:Dial")
    monkeypatch.setenv("AGENT", "DQN")
    study = DIAL_STUDY | {"tune.trials": 1, "tune.space": {"agent.lr": "log(1e-4, 1e-2)"}}
    config = study if verb == "tune" else QUICK | {"steps": 10}
    result = getattr(rltrack, verb)("project/run.yaml", **config)
    params = RunRecord.read(result.folder).info.params
    assert (result.status, params["agent.name"]) == ("FINISHED", "dqn")
    assert params["env.id"] == f"{Path('project/sim.py').resolve()}:Dial"
    assert read_yaml(result.folder / "config.yaml").data["env"]["id"] == "${env:GAME}"


def test_the_working_folder_is_no_password(monkeypatch):
    monkeypatch.setenv("PWD", "/maps")
    config = config_of("dqn", "CartPole-v1", **{"env.kwargs.map": "${env:PWD}/maze.txt"})
    assert str(rltrack.InputError("There is no /maps/maze.txt")) == "There is no /maps/maze.txt"
    assert list(config.references.fingerprints()) == ["PWD"]
