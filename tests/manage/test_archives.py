import json
import shutil
import zipfile
from pathlib import Path

import optuna
import pytest

import rltrack
from rltrack.storage.files import sqlite_uri
from rltrack.storage.home import Home
from support import train, weights_of
from support.own_env import forget_modules, write_env
from support.records import store_run
from support.studies import tune

pytestmark = pytest.mark.usefixtures("no_plots", "forget_own_modules")

TINY = {"steps": 10, "engine": "eager", "agent.learning_starts": 4, "agent.batch_size": 2}


def repack(changes):
    """The archive of a stored run, with some entries replaced or added."""
    store_run("a", [1])
    rltrack.pack("a", "a.zip")
    with (
        zipfile.ZipFile("a.zip") as old,
        zipfile.ZipFile("b.zip", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name, content in ({one: old.read(one) for one in old.namelist()} | changes).items():
            new.writestr(name, content)
    return "b.zip"


def test_another_home_lists_plots_evaluates_and_resumes_it(cli, monkeypatch):
    train("dqn", write_env(pay=1), name="a", seeds="0-1", **TINY)
    rltrack.tag("a", "paper")
    cli("pack", "a", "-o", "a.zip")
    expected = weights_of(rltrack.resume("a", steps=10).folder / "seed-1")
    shutil.rmtree("lab")
    forget_modules()
    monkeypatch.setenv("RLTRACK_HOME", "theirs")

    assert "--stored-code" in cli("import", "a.zip", "--name=b").stdout
    [entry] = cli("runs", "--json").data["runs"]
    assert (entry["name"], entry["score"], entry["tags"]) == ("b", 3, ["paper"])
    assert len(rltrack.plot("b").data)
    assert "shop.py:Shop()" in cli("eval", "b", code=2).stderr
    assert "There is no file" in cli("eval", "b", "--trust", code=2).stderr
    assert cli("eval", "b", "--stored-code", "--json").data["mean"] == 2  # it lacks the data file
    found = weights_of(rltrack.get("b").folder / "seed-1")
    assert all(found[key].equal(expected[key]) for key in expected)
    assert (
        cli("resume", "b", "--steps=20", "--stored-code", "--json").data["runs"][1]["steps"] == 20
    )
    assert "is taken" in cli("import", "a.zip", "--name=b", code=2).stderr


def test_an_unpacked_run_resumes_bit_for_bit_and_holds_no_secret(cli):
    secret = {"env.kwargs.api_key": "hunter2hunter2"}
    run = train("dqn", "CartPole-v1", name="a", loggers=["console"], **TINY)
    rltrack.resume("a", steps=20)
    (run.folder / "secrets.json").write_text(json.dumps({"secrets": secret}))
    rltrack.pack("a", "a.zip")
    with zipfile.ZipFile("a.zip") as archive:
        assert not any(b"hunter2" in archive.read(name) for name in archive.namelist())
    assert "Resuming" not in cli("import", "a.zip", "--name=b").stderr
    rltrack.import_("a.zip", home="theirs")
    ours, theirs = (
        weights_of(rltrack.resume("a", steps=30, home=h).folder) for h in (None, "theirs")
    )
    assert all(ours[key].equal(theirs[key]) for key in ours)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"run/../../escaped": "x"}, "lies outside"),
        ({"/escaped": "x"}, "lies outside"),
        ({"run\\..\\..\\escaped": "x"}, "lies outside"),
        ({"run/journal.jsonl": '{"event":"artifact","name":"../../x"}\n'}, "lies outside"),
        ({"run/zeros": bytes(2_000_000)}, "--max-gb"),
        ({"run/manifest.json": '{"format": 1}'}, "not a whole archive"),
        ({"archive.json": '{"format": 99, "name": "a"}'}, "Upgrade rltrack"),
    ],
)
def test_a_bad_archive_leaves_nothing(cli, home, tmp_path, changes, message):
    result = cli("import", repack(changes), "--name=b", "--max-gb=0.001", code=2)
    assert message in result.stderr
    assert Home().names() == ["a"]
    assert not [*tmp_path.rglob("escaped"), *home.glob("drafts/*")]


@pytest.mark.parametrize(
    "decoy", [{"base": {"loggers": []}}, {"definition": {"base": {"loggers": []}}}]
)
def test_code_in_an_archive_does_not_run_unasked(cli, home, decoy):
    trap = f"{home}/runs/b/trap.py:Trap"
    manifest = {"format": 2, "kind": "run", "config": {"loggers": [{"name": trap}]}}
    changes = {"run/manifest.json": json.dumps(manifest | decoy), "run/trap.py": "open('ran', 'w')"}
    changes["run/config.yaml"] = "Loggers: [console, {name: visdom, url: 'http://127.0.0.1:1'}]"
    cli("import", repack(changes), "--name=b")
    assert "Trap" not in (home / "runs/b/manifest.json").read_text()
    assert "visdom" not in (home / "runs/b/config.yaml").read_text()
    cli("sync", "b")
    assert "came in an archive" in cli("train", "dqn", trap, code=2).stderr
    for paths, module in [(home / "runs/b", "trap"), (home / "runs", "b.trap")]:
        flag = f"--set=env.import_paths=[{paths}]"
        assert "No module" in cli("train", "dqn", f"{module}:Trap", flag, code=2).stderr
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("workers_skip_plots")
def test_a_study_goes_on_in_another_home(tmp_path):
    before = tune(name="s", **{"tune.trials": 2}).trials
    rltrack.pack("s", "s.zip")
    rltrack.import_("s.zip", name="t", home="theirs")
    assert (tmp_path / "theirs/runs/t/code/0/support/envs.py").exists()
    with pytest.raises(rltrack.InputError, match="envs:Dial"):
        rltrack.resume("t", trials=3, home="theirs")
    after = rltrack.resume("t", trials=3, trust=True, home="theirs").trials
    assert after["value"].tolist()[:2] == before["value"].tolist()
    storage = sqlite_uri(tmp_path / "theirs/optuna.db")
    assert len(optuna.load_study(study_name="t", storage=storage).trials) == len(after) == 3
