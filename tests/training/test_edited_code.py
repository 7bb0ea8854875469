"""Editing the user's own code changes what is measured, so `resume` and `eval` name the file."""

import sys
from pathlib import Path

import gymnasium
import pytest

import rltrack
from rltrack.storage.journal import Journal
from support import train
from support.envs import Dial

pytestmark = pytest.mark.usefixtures("no_plots")

FILES = {
    "field.py": "import weather\nfrom support.envs import Dial\n",
    "weather.py": "def forecast():\n    from clouds import COVER\n",
    "clouds.py": "COVER = 1\n",
    "unused.py": "",
    "wrapping/field.py": "from gymnasium import Wrapper\n",
    "farm/__init__.py": "import gymnasium\ngymnasium.register('Farm-v0', 'farm.land.plot:Dial')\n",
    "farm/land/plot.py": "from support.envs import Dial\nfrom .. import soil\n",
    "farm/soil.py": "",
    "farm/fence.py": "from gymnasium import Wrapper\n",
    "stores.py": "from rltrack_builtin.buffers.uniform import *\nimport clouds\n",
}
BY_FILE = {"env": "./field.py:Dial", "env.wrappers": [{"name": "./wrapping/field.py:Wrapper"}]}
BY_MODULE = {"env": "farm:Farm-v0", "env.wrappers": [{"name": "farm.fence:Wrapper"}]}
COMPONENT = {"env": "support.envs:Dial", "buffer": "stores:Uniform"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    gymnasium.registry.pop("Farm-v0", None)
    for name in list(sys.modules):
        if name.partition(".")[0] in ("weather", "clouds", "farm", "stores"):
            del sys.modules[name]


def run(env, **config):
    return train("dqn", env, name="run", steps=10, **{"agent.hidden": 4}, **config)


def edit(name):
    Path(name).write_text(f"{FILES[name]}EDITED = True\n")


def inexact_tags(result):
    tags = (event.get("tags", {}) for event, _ in Journal(result.folder).read())
    return [one["rltrack.inexact_resume"] for one in tags if "rltrack.inexact_resume" in one]


@pytest.mark.parametrize(
    ("config", "file", "shown"),
    [
        (BY_FILE, "field.py", "field.py"),
        (BY_FILE, "wrapping/field.py", "field.py'"),
        (BY_FILE, "clouds.py", "clouds.py"),
        (BY_MODULE, "farm/soil.py", "farm/soil.py"),
        (BY_MODULE, "farm/fence.py", "farm/fence.py"),
        (COMPONENT, "clouds.py", "clouds.py"),
    ],
)
def test_an_edit_is_named_and_tagged(config, file, shown, cli, caplog):
    run(**config)
    edit(file)
    assert cli("eval", "run", "--json").data["changed_files"] == [shown]
    assert f"{shown} changed since" in caplog.text

    resumed = rltrack.resume("run", steps=20)
    [tag] = inexact_tags(resumed)
    assert tag.startswith(f"the checksum of {shown} was")
    assert ";" not in tag
    assert f"Warning: this resume is not exact: {tag}" in (resumed.folder / "run.log").read_text()
    assert rltrack.evaluate("run", "final").data["changed_files"] == []


def test_a_file_that_the_run_does_not_use_may_change(caplog):
    run(**BY_FILE)
    edit("unused.py")
    assert rltrack.evaluate("run").data["changed_files"] == []
    assert inexact_tags(rltrack.resume("run", steps=20)) == []
    assert "changed" not in caplog.text


@pytest.mark.parametrize("gone", ["/gone/stores.py:Uniform", "gone:Uniform", "uninstalled"])
def test_a_policy_is_scored_without_the_buffer_that_trained_it(gone):
    config = run(**COMPONENT).folder / "config.yaml"
    assert "stores:Uniform" in config.read_text()
    config.write_text(config.read_text().replace("stores:Uniform", gone))
    assert rltrack.evaluate("run").data["mean"] == 5


@pytest.mark.parametrize("way", ["argument", "lambda", "module"])
def test_a_module_behind_an_object_from_python_counts_too(way):
    import weather

    forecast = weather.forecast
    given = {"argument": forecast, "lambda": lambda: forecast(), "module": lambda: weather}[way]
    run(lambda sky: Dial(), **{"env.kwargs.sky": given})
    edit("clouds.py")
    assert rltrack.evaluate("run").data["changed_files"] == ["clouds.py"]
    [tag] = inexact_tags(rltrack.resume("run", steps=20))
    assert tag.startswith("the checksum of clouds.py was")
