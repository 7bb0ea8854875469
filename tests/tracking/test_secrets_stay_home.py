"""A run's secrets reach its components, and lie in one file of its folder."""

import os
import stat
import sys
import traceback
from pathlib import Path

import gymnasium
import pytest

import rltrack
from rltrack.storage.record import RunRecord
from support import quick_flags, train
from support.locked import MAP, MARK, holders, new_secret, url_with_secrets

pytestmark = pytest.mark.usefixtures("no_plots")

AGENT, ENV, LOGGER = (f"support.locked:{name}" for name in ("Licensed", "Locked", "Courier"))


@pytest.fixture
def run(cli, monkeypatch, caplog):
    """`cli`, with the arguments where the command tag finds them, and no secret in its output."""

    def checked(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["rltrack", *map(str, arguments)])
        result = cli(*arguments, code=code)
        assert MARK not in result.output + caplog.text
        return result

    return checked


def flags(secret, **more):
    config = {
        "steps": 20,
        "agent.code": secret(),
        "env.kwargs": f"{{api_key: {secret()}, image: '{MAP}'}}",
        "env.wrappers": f"[{{name: 'support.locked:Gate', password: {secret()}}}]",
        "loggers": f"[{{name: '{LOGGER}', stamp: {secret()}}}]",
    }
    return quick_flags(**(config | more))


def test_literal_secrets_reach_every_component_and_one_file(run, mlflow, home):
    given = flags(new_secret, **{"env.kwargs.url": url_with_secrets()})
    command = ["train", AGENT, ENV, *given, "--logger=mlflow", "--name=a"]
    kwargs = run(*command, "--dry-run", "--json").data["env"]["kwargs"]
    assert kwargs == {
        "api_key": "${secret:env.kwargs.api_key}",
        "image": MAP,
        "url": "sim://ann:${secret:env.kwargs.url.password}@sim:80/a@b"
        "?token=${secret:env.kwargs.url.token}&level=1",
    }
    run_id = run(*command, "--json").data["run_id"]
    run("resume", "a", "--steps=30")
    assert run("eval", "a", "--json").data["mean"] == 5
    run("runs", "a", "--json")
    assert rltrack.load(home / "runs/a/checkpoints/final.pt").step == 30
    run("train", home / "runs/a/config.yaml", "--init=a", "--logger=console", "--name=b")

    assert Path("delivered.txt").read_text() == "a FINISHED\na FINISHED\nb FINISHED\n"
    logged = mlflow.get_run(run_id).data
    assert logged.params["env.kwargs.image"] == MAP
    assert MAP in logged.tags["rltrack.command"]
    assert holders(home) == ["runs/a/secrets.json", "runs/b/secrets.json"]
    if os.name == "posix":
        assert stat.S_IMODE((home / "runs/a/secrets.json").stat().st_mode) == 0o600


def test_the_value_of_a_variable_is_written_nowhere_and_read_anew(run, home, monkeypatch):
    monkeypatch.setenv("X", new_secret())
    Path("down").touch()
    run("train", AGENT, ENV, *flags(lambda: "${env:X}"), "--name=a")
    Path("down").unlink()
    monkeypatch.delenv("X")
    assert "loggers.0.stamp needs the environment variable X" in run("sync", code=1).output
    with pytest.raises(rltrack.InputError, match=r"agent\.code needs the environment variable X"):
        rltrack.load("a")
    monkeypatch.setenv("X", new_secret())
    run("sync")
    assert Path("delivered.txt").read_text() == "a FINISHED\n"
    run("resume", "a", "--steps=30")
    assert "not exact" not in (home / "runs/a/run.log").read_text()
    assert holders(home) == []


def test_errors_that_quote_a_secret_are_shown_without_it(run, home):
    Path("down").touch()
    blabs = {"env.kwargs.blabs_above": 0, "env.kwargs.url": url_with_secrets(), "steps": 30}
    result = run("train", AGENT, ENV, *flags(new_secret, **blabs), "--name=a", "--debug", code=1)
    assert "refused '***' sim://ann:***@sim:80/a@b?token=***&level=1" in result.stderr
    assert "refused ***" in run("sync", code=1).output
    assert holders(home) == ["runs/a/secrets.json"]


@pytest.mark.parametrize("fault", [{"blabs_above": 0}, {"no_such_argument": 1}])
def test_a_traceback_in_python_shows_the_cause_without_its_secret(fault):
    with pytest.raises((rltrack.RunFailedError, rltrack.InputError)) as caught:
        train("dqn", ENV, steps=30, **{"env.kwargs": {"api_key": new_secret(), **fault}})
    printed = "".join(traceback.format_exception(caught.value))
    assert "locked.py" in printed
    assert MARK not in printed


@pytest.mark.parametrize(
    "assignment",
    [
        "agent.code={0}{0}",
        "agent.api_key={0}",
        "env.kwargs.token={0}",
        "env.kwargs={{token: {0}",
        "loggers=[{{name: nosuch, api_key: {0}}}]",
        "loggers=[{{name: '" + LOGGER + "', stamp: {0}, typo: 1}}]",
    ],
)
def test_bad_input_is_refused_without_its_secret(run, assignment):
    bad = f"--set={assignment.format(new_secret())}"
    run("train", AGENT, ENV, *flags(new_secret), bad, "--debug", code=2)


def test_a_run_that_has_lost_its_secrets_names_the_key_and_takes_it_again(run, home, monkeypatch):
    secret = new_secret()
    train("dqn", ENV, steps=20, name="a", **{"env.kwargs.api_key": secret})
    (home / "runs/a/secrets.json").unlink()
    for command in (["eval", "a"], ["resume", "a"], ["train", home / "runs/a/config.yaml"]):
        error = run(*command, code=2).stderr
        assert "env.kwargs.api_key needs a secret" in error
        assert "RLTRACK_SECRET_ENV_KWARGS_API_KEY" in error
    assert rltrack.load("a").step == 20  # a policy needs no env
    monkeypatch.setenv("RLTRACK_SECRET_ENV_KWARGS_API_KEY", secret)
    run("resume", "a", "--steps=30")
    assert holders(home) == []


@pytest.mark.posix
def test_secrets_are_found_where_the_runs_are_a_link_to_another_disk(run, home):
    Path("disk").mkdir()
    home.mkdir(exist_ok=True)
    (home / "runs").symlink_to(Path("disk").absolute())
    train("dqn", ENV, steps=10, name="a", **{"env.kwargs.api_key": new_secret()})
    assert run("eval", "a", "--json").data["mean"] == 5


def test_a_tracked_run_keeps_its_secrets_too(run, home, monkeypatch):
    key = new_secret()
    monkeypatch.setattr(sys, "argv", ["mine.py", "--wandb-key", key, "--token", new_secret()])
    innocent = {"max_tokens": 5, "key": "door", "pad_token": 0, "use_token": True, "image": MAP}
    params = innocent | {"wandb": {"api_key": key}, "mirrors": [url_with_secrets()]}
    Path("down").touch()
    loggers = [{"name": LOGGER, "stamp": new_secret()}]
    rltrack.track(gymnasium.make("CartPole-v1"), "a", params=params, loggers=loggers).close()
    Path("down").unlink()
    run("sync")
    assert Path("delivered.txt").read_text() == "a FINISHED\n"
    assert innocent.items() <= RunRecord.read(home / "runs/a").info.params.items()
    assert holders(home) == ["runs/a/secrets.json"]


@pytest.mark.slow
def test_subprocesses_videos_and_exports(run, home):
    more = {"env.subprocesses": True, "video.episodes": 1}
    run("train", AGENT, ENV, *flags(new_secret, **more), "--name=a")
    assert (home / "runs/a/videos/best.mp4").exists()
    run("export", "a", "-o", home / "policy.pt2")
    assert holders(home) == ["runs/a/secrets.json"]
