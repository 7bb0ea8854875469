import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support import quick_flags, subprocess_env
from support.processes import finish, start

STUDIES = sorted((Path(__file__).parents[2] / "studies").glob("*.yaml"))
SWEEPS = sorted((Path(__file__).parents[2] / "studies/scores").glob("*.yaml"))
SMALL = quick_flags(**{"agent.hidden": 8, "agent.learning_starts": 80, "loggers": "console"})


@pytest.mark.parametrize("arguments", [["--help"], ["tune", "--help"], ["plugins", "list"]])
def test_help_and_listing_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rltrack", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "mlflow", "optuna"}


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("train dqn CartPol-v1", "There is no env 'CartPol-v1'. Did you mean 'CartPole-v1'?"),
        ("train dqn CartPole", "Did you mean 'CartPole-v1'?"),
        ("train dgn CartPole-v1", "There is no agent 'dgn'. Did you mean 'dqn'?"),
        ("tune dqn CartPole-v1 --set agent.gama=1", "--set agent.gama=1: There is no key"),
        ("train dqn Pendulum-v1", "dqn needs discrete actions, but Pendulum-v1 has continuous"),
        ("train dqn", "Give an agent and an env"),
        ("train missing.yaml", "Cannot read missing.yaml"),
        ("train dqn CartPole-v1 --steps lots", "--steps: steps should be a valid integer"),
        ("train dqn CartPole-v1 --seeds 4-0", "--seeds: seeds should rise"),
        ("train dqn CartPole-v1 --set lr", "should be like --set agent.lr=1e-3"),
        ("train dqn CartPole-v1 --set env.kwargs.g=1", "unexpected keyword argument 'g'"),
        ("train dqn CartPole-v1 --set tune.trials=3", "are for `rltrack tune`"),
        ("train dqn CartPole-v1 --device cuda:99", "There is no device cuda:99"),
        ("train dqn CartPole-v1 --name ../out", "cannot be a name"),
        ("train dqn CartPole-v1 --name it's", "cannot be a name"),
        ("train dqn CartPole-v1 --init nothing", "There is no run or study 'nothing'"),
        ("train support.plugins:PlainAgent CartPole-v1 --engine compiled", "not traceable"),
        ("tune dqn CartPole-v1 --space agent.lrr=log(1,2)", "There is no key agent.lrr"),
        ("tune dqn CartPole-v1 --space agent.gamma=uniform(0,2)", "less than or equal to 1"),
        ("tune dqn CartPole-v1 --space agent.batch_size=log(8,64)", "int(...) or logint(...)"),
        ("tune dqn CartPole-v1 --space noise=choice(epsilon,ou)", "ou needs continuous actions"),
        ("tune dqn CartPole-v1 --space steps=int(1,9)", "steps cannot be searched"),
        ("tune dqn CartPole-v1 --space agent.lr=log(1,2) --set agent.lr=1", "set and searched"),
        ("tune dqn CartPole-v1 --set tune.sampler=grid", "a grid needs choice"),
        ("tune dqn CartPole-v1 --set tune={objective:\t[final,auc],pruner:\tmedian}", "several"),
        ("tune dqn CartPole-v1 --storage nosuch://ann:hunter2@x/db", "nosuch://ann:***@x/db"),
        ("tune dqn CartPole-v1 --storage junk --dry-run", "not a database URL"),
        ("tune dqn CartPole-v1 --set tune=0", "tune should hold keys and values"),
        ("tune dqn CartPole-v1 --space agent.lr=log(1,1e999k)", "two numbers"),
        ("train dqn CartPole-v1 --set bogus={}", "There is no key bogus"),
        ("train dqn CartPole-v1 --set buffer.name.x=1", "There is no key buffer.name.x"),
        ("train dqn CartPole-v1 --set loggers.x=1 --logger console", "There is no key loggers.x"),
        ("train dqn CartPole-v1 --set agent.momentum=0.9", "not for adam"),
        ("train dqn CartPole-v1 --set env.reward_bounds=[0,2]", "unless env.clip_reward is on"),
        ("train ppo CartPole-v1 --set agent.n_steps=1e12", "The buffers need"),
        ("train dqn CartPole-v1 --name=", "name should be some text"),
        ("train dqn CartPole-v1 --set env.wrappers=NormalizeReward", "Set env.normalize_reward"),
        ("train dqn CartPole-v1 --set env.python=python3", "only for a Unity build"),
        ("resume nothing", "There is no run or study"),
        ("runs nothing", "There is no run or study"),
        ("plugins show dqm", "Did you mean 'dqn'?"),
    ],
)
def test_bad_input_is_refused_before_anything_is_created(line, complaint, cli, tmp_path):
    result = cli(*line.split(" "), code=2)
    assert complaint in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


def test_a_dry_run_prints_a_config_that_train_takes(cli, home):
    flags = ["--steps", "5e4", "--seeds", "0-2", "--buffer", "prioritized", "--dry-run"]
    Path("run.yaml").write_text(cli("train", "dqn", "CartPole-v1", *flags).stdout)
    config = cli("train", "run.yaml", "--dry-run", "--json").data
    assert config == cli("train", "dqn", "CartPole-v1", *flags, "--json").data
    assert (config["steps"], config["seeds"], config["engine"]) == (50_000, [0, 1, 2], "compiled")
    assert not home.exists()


def test_a_key_set_on_the_command_line_leaves_the_search(cli):
    def space(*flags):
        return set(
            cli("tune", "dqn", "CartPole-v1", "--dry-run", "--json", *flags).data["tune"]["space"]
        )

    assert space() - space("--set", "agent.lr=0.1") == {"agent.lr"}
    assert space("--buffer", "prioritized") - space() == {"buffer.alpha", "buffer.beta"}


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.name)
def test_the_shipped_studies_are_valid(path, cli):
    if "lunarlander" in path.name:
        pytest.importorskip("Box2D")
    assert cli("tune", path, "--dry-run", "--json").data["tune"]["space"]


@pytest.mark.slow
@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.name)
def test_the_sweeps_of_the_published_scores_are_valid(path, cli, monkeypatch, forget_own_modules):
    pytest.importorskip("Box2D" if "car-racing" in path.name else "mujoco")
    monkeypatch.chdir(path.parents[2])
    assert cli("sweep", path, "--dry-run", "--json").data["cells"]


def test_train_reports_progress_then_a_summary_and_what_to_do_next(cli, no_plots):
    result = cli("train", "dqn", "CartPole-v1", "--steps=100", "--name", "my run", *SMALL)
    assert "my run: 100/100 steps" in result.stderr
    assert "\x1b" not in result.output
    assert 'rltrack ui "my run"' in result.stdout

    [seed] = cli("runs", "my run", "--json").data["runs"]
    assert {
        "seed": 0,
        "status": "FINISHED",
        "steps": 100,
        "engine": "eager",
    }.items() <= seed.items()
    assert {"run_id", "final_return", "best_return", "device"} <= set(seed)
    assert "dqn on CartPole-v1" in cli("runs").stdout
    again = cli("train", "dqn", "CartPole-v1", "--name", "my run", code=2)
    assert 'rltrack resume "my run"' in again.stderr
    assert cli("resume", "my run", "--steps", "0.2k", "--json").data["runs"][0]["steps"] == 200


@pytest.mark.parametrize(
    ("fault", "complaint"), [("raise", "motor is on fire"), ("nan", "Diverged")]
)
def test_a_run_that_fails_exits_with_1(fault, complaint, cli, no_plots):
    arguments = ["train", "dqn", "support.envs:Dial", f"--set=env.kwargs.fault={fault}", *SMALL]
    result = cli(*arguments, "--steps=100", code=1)
    assert complaint in result.output
    assert "Traceback" not in result.output
    assert ("Traceback" in cli(*arguments, "--debug", "--engine=eager", code=1).output) == (
        fault == "raise"
    )


def test_plugins_are_listed_and_shown(cli):
    listed = {
        (one["kind"], one["name"]) for one in cli("plugins", "list", "--json").data["plugins"]
    }
    assert {
        ("agent", "gac"),
        ("buffer", "rollout"),
        ("noise", "ou"),
        ("logger", "mlflow"),
    } <= listed
    for _, name in listed:
        assert cli("plugins", "show", name, "--json").data["about"]
    assert "log(1e-4, 1e-2)" in cli("plugins", "show", "support.plugins:PlainAgent").stdout


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_stdout_only_the_json():
    reader, terminal = os.openpty()
    flags = ["--steps=400", "--json", "--set=env.kwargs.pause=0.005", *SMALL]
    environment = subprocess_env(TERM="xterm", COLUMNS="120")
    process = start("train", "dqn", "support.envs:Dial", *flags, stderr=terminal, env=environment)
    os.close(terminal)
    screen = b""
    with suppress(OSError):  # raised once the other end has closed
        while chunk := os.read(reader, 4096):
            screen += chunk
    assert json.loads(finish(process)[0])["status"] == "FINISHED"
    assert "━" in screen.decode()


def test_eval_refuses_an_env_that_has_changed(cli, no_plots, home):
    cli("train", "dqn", "support.envs:Dial", "--steps=10", "--name=old", *SMALL)
    config = home / "runs/old/config.yaml"
    config.write_text(config.read_text().replace("kwargs: {}", "kwargs: {continuous: true}"))
    assert "has changed since training" in cli("eval", "old", code=2).stderr


def test_an_evaluation_folder_is_no_seed(cli):
    for folder, score in (("train", 2), ("eval", 100)):
        Path("logs", folder).mkdir(parents=True)
        Path("logs", folder, "monitor.csv").write_text(f'#{{"t_start": 0}}\nr,l,t\n{score},5,1\n')
    data = cli("compare", "logs", "--json").data
    assert (data["groups"][0]["seeds"], data["groups"][0]["mean"]) == (1, 2)
    assert any("evaluations of the run beside it" in warning for warning in data["warnings"])


def test_a_seed_is_shown_as_it_is_typed(cli, no_plots):
    flags = quick_flags(loggers="console")
    shown = cli(
        "train", "random", "support.envs:Dial", "--steps=10", "--seeds=12345", *flags
    ).stdout
    assert "\n12345 " in shown
