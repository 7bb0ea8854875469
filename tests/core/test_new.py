"""`rltrack plugins new`, and the life of what it writes."""

import tomllib
from pathlib import Path

import pytest
import torch

from rltrack.core.registry import load_component
from support import quick_flags, weights_of
from support.installing import pip_installed, run_module
from support.processes import finish, start

KINDS = ("agent", "buffer", "noise", "logger", "callback", "encoder")


@pytest.mark.parametrize(
    ("kind", "name", "module", "title"),
    [
        ("agent", "my-agent", "rltrack_my_agent", "MyAgent"),
        ("agent", "Agent", "rltrack_agent", "Agent"),
        ("buffer", "replay", "rltrack_replay", "ReplayBuffer"),
        ("noise", "class", "rltrack_class", "ClassNoise"),
        ("logger", "csv_2", "rltrack_csv_2", "Csv2Logger"),
    ],
)
def test_it_writes_a_component_whatever_the_name(kind, name, module, title, cli):
    result = cli("plugins", "new", kind, name, "--json").data
    assert sorted(result["files"]) == sorted(str(p) for p in Path(name).rglob("*") if p.is_file())
    project = tomllib.loads(Path(name, "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["rltrack"] == {name.lower(): module}
    assert load_component(kind, f"./{name}/src/{module}/{kind}.py:{title}").__doc__


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        *((name, "cannot name") for name in ("", "../up", "a b", "2fast", "a-", "é", "a.b", "a\n")),
        ("x" * 300, "up to 40"),
        ("null", "would not read"),
        ("DQN", "rltrack already has the agent 'dqn'"),
        ("uniform", "rltrack already has the buffer"),
        ("builtin", "rltrack_builtin is already installed"),
    ],
)
def test_an_awkward_name_is_refused(name, complaint, cli, tmp_path):
    assert complaint in cli("plugins", "new", "agent", name, code=2).stderr
    assert not list(tmp_path.iterdir())


def test_what_exists_is_left_alone(cli):
    Path("mine").mkdir()
    Path("mine/README.md").write_text("precious")
    assert "./mine already exists" in cli("plugins", "new", "noise", "mine", code=2).stderr
    assert [path.read_text() for path in Path("mine").iterdir()] == ["precious"]


@pytest.fixture
def packages(cli):
    for kind in KINDS:
        cli("plugins", "new", kind, f"my-{kind}")
    return {kind: f"my-{kind}" for kind in KINDS}


def test_what_it_writes_is_tidy(packages):
    for folder in packages.values():
        run_module("ruff", "check", "--extend-select=I,E501", cwd=folder)
        run_module("ruff", "format", "--check", cwd=folder)


@pytest.fixture
def train_resume_and_tune(cli, home, monkeypatch, no_plots, workers_skip_plots):
    def run(names):
        parts = [names["agent"], "CartPole-v1"]
        parts += [f"--{kind}={names[kind]}" for kind in ("buffer", "noise", "logger", "callback")]
        parts += quick_flags(**{"agent.learning_starts": 20, "agent.target_every": 30})
        cli("train", *parts, "--name=whole", "--steps=120")
        cli("train", *parts, "--name=halves", "--steps=70")
        encoded = quick_flags(**{"agent.encoder": names["encoder"], "agent.encoder.width": 5})
        cli("train", "dqn", "CartPole-v1", *encoded, "--name=encoded", "--steps=10")
        search = ["--trials=2", "--seeds=0", "--workers=1", "--set=tune.confirm.top=0"]
        study = cli("tune", *parts, *search, "--steps=40", "--json").data
        monkeypatch.chdir(home)  # a file is found again from any folder
        finish(start("resume", "halves", "--steps=120"))

        whole, halves = (weights_of(home / "runs" / name) for name in ("whole", "halves"))
        assert all(torch.equal(whole[name], halves[name]) for name in whole)
        assert weights_of(home / "runs/encoded")["q.encoder.layers.0.weight"].shape == (5, 4)
        assert "loss/td" in (home / "runs/halves/my-logger.metrics.csv").read_text()
        assert [trial["state"] for trial in study["trials"]] == ["COMPLETE"] * 2
        own_ranges = {"agent.lr", "agent.gamma", "buffer.newest", "noise.rate", "noise.hold"}
        own_ranges.add("agent.batch_size")  # from OffPolicyConfig
        own_ranges.add(f"callbacks.{names['callback'].rpartition(':')[2].lower()}.cost")
        assert set(study["trials"][-1]["params"]) == own_ranges

    return run


@pytest.mark.slow
def test_once_installed_it_is_listed_and_works(packages, train_resume_and_tune, cli, tmp_path):
    with pip_installed(tmp_path / "installed", *(f"./{name}" for name in packages.values())):
        listed = cli("plugins", "list", "--json").data["plugins"]
        found = {one["kind"]: one["name"] for one in listed if "rltrack-my-" in one["package"]}
        assert found == packages
        run_module("pytest", *packages.values())
        train_resume_and_tune(packages)


@pytest.mark.slow
def test_single_files_work_too(packages, train_resume_and_tune):
    for kind, folder in packages.items():
        Path(folder, f"src/rltrack_my_{kind}/{kind}.py").rename(f"my_{kind}.py")
    train_resume_and_tune({kind: f"./my_{kind}.py:My{kind.title()}" for kind in KINDS})
