import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import rltrack
from rltrack.redaction import remember
from support import QUICK, quick_flags, train
from support.envs import Dial
from support.own_env import write_env

pytestmark = pytest.mark.usefixtures("no_plots", "forget_own_modules")

TINY = {"steps": 10, "engine": "eager"}


def git(*arguments):
    if not shutil.which("git"):
        pytest.skip("needs git")
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b.c", *arguments], check=True)


def test_a_rerun_takes_todays_code_unless_asked_for_the_stored(cli):
    env = write_env(pay=1)
    assert train("dqn", env, name="a", **TINY).score == 3
    write_env(pay=20)
    assert cli("train", "--like=a", "--name=b", "--json").data["score"] == 60
    assert rltrack.train(like="a", stored_code=True, name="c").score == 3
    assert sys.modules["pay"].PAY == 20
    assert rltrack.resume("c", steps=20).score == rltrack.evaluate("c").mean == 3
    assert rltrack.evaluate("a").mean == 60

    data = cli("diff", "a", "b", "--json").data
    assert (data["config"], data["versions"], list(data["code"])) == ({}, {}, ["pay.py"])
    assert "\n-PAY = 1\n+PAY = 20" in data["code"]["pay.py"]
    assert rltrack.diff("a", "c")["code"] == {}


def test_diff_shows_config_and_versions(cli, home):
    train("dqn", "CartPole-v1", name="a", **TINY)
    cli("train", "--like=a", "--name=b", "--set=agent.lr=0.5")
    packages = home / "runs/b/code/packages.txt"
    packages.write_text(packages.read_text().replace("\nscipy==", "\nscipy==9"))
    data = rltrack.diff("a", "b")
    assert list(data["config"]) == ["agent.lr"]
    assert data["versions"]["scipy"]["b"] == "9" + data["versions"]["scipy"]["a"]
    assert "0.5" in cli("diff", "a", "b").stdout


@pytest.fixture
def uncommitted():
    """An env in a repository whose uncommitted changes hold made-up secrets."""
    write_env(pay=1)
    Path("settings.yaml").write_text("")
    git("init", "-q")
    git("add", "lab", "settings.yaml")
    git("commit", "-qm", "Begin")
    Path("settings.yaml").write_text("WANDB_KEY: made-up-1\n")
    return write_env(pay=2, more='HEADER = "Bearer made-up-2"')


def logged_code(home):
    """The text of each file under code/ in the home's MLflow store."""
    return {one.name: one.read_text() for one in home.glob("artifacts/*/artifacts/code/**/*.*")}


def test_loggers_get_names_and_hashes_and_the_code_only_on_request(cli, home, mlflow, uncommitted):
    cli("train", "dqn", uncommitted, "--name=a", *quick_flags(**TINY), "--logger=mlflow")
    code, logged = home / "runs/a/code", logged_code(home)
    assert "+WANDB_KEY: made-up-1" in (code / "git.diff").read_text()
    assert (code / "0/pay.py").read_bytes() == Path("lab/pay.py").read_bytes()
    assert logged.keys() == {"index.json", "packages.txt"}
    index = json.loads(logged["index.json"])
    expected = hashlib.sha256(Path("lab/pay.py").read_bytes()).hexdigest()
    assert index["sha256"][index["files"]["pay.py"]] == expected

    cli("train", "--like=a", "--name=b", "--set=log_code=true")
    assert "made-up-1" in logged_code(home)["git.diff"]
    assert "made-up-2" in logged_code(home)["pay.py"]


def test_sync_keeps_back_the_code_of_an_older_run(home, mlflow, uncommitted):
    train("dqn", uncommitted, name="a", loggers=["mlflow"], **TINY)
    path = home / "runs/a/code/index.json"
    index = json.loads(path.read_text())
    path.write_text(json.dumps({k: index[k] for k in index.keys() - {"sha256", "is_logged"}}))
    assert '"code/git.diff"' in (home / "runs/a/journal.jsonl").read_text()  # as 0.2.0 has it
    shutil.rmtree(home / "artifacts")
    shutil.rmtree(home / "runs/a/delivered")
    rltrack.sync()
    assert logged_code(home).keys() == {"index.json", "packages.txt"}


@pytest.mark.usefixtures("mlflow", "uncommitted")
def test_a_tracked_script_is_kept_and_sent_only_on_request(home, monkeypatch):
    Path("script.py").write_text("# made-up-4")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "script.py", raising=False)
    monkeypatch.setenv("RLTRACK_LOG_PLOTS", "false")
    rltrack.track(Dial(), "a").close()
    assert (home / "runs/a/code/0/script.py").read_text() == "# made-up-4"
    assert logged_code(home).keys() == {"index.json", "packages.txt"}
    rltrack.track(Dial(), "b", log_code=True).close()
    assert logged_code(home).keys() == {"index.json", "packages.txt", "script.py", "git.diff"}


def test_an_archive_lists_its_source_files_and_has_no_diff(cli, uncommitted):
    train("dqn", uncommitted, name="a", **TINY)
    shown = cli("pack", "a", "-o", "a.zip").stdout
    assert "  code/0/pay.py\n  code/0/shop.py\nData files are not included" in shown
    with zipfile.ZipFile("a.zip") as archive:
        assert not any(b"made-up-1" in archive.read(name) for name in archive.namelist())
    rltrack.import_("a.zip", name="b")
    assert rltrack.diff("a", "b")["code"] == {}
    Path("settings.yaml").write_text("")
    rltrack.train(like="a", name="c")
    [patch] = rltrack.diff("b", "c")["code"].values()
    assert patch.count("SHA-256") == 2


def test_a_large_file_is_stored_whole_and_a_secret_of_the_config_is_not(home):
    env = write_env(pay=1, more='import big\nKEY = "made-up-3"')
    Path("lab/big.py").write_text("#" * 2_000_000)
    remember("made-up-3")  # as reading a config does
    train("dqn", env, name="a", **TINY)
    assert (home / "runs/a/code/0/big.py").stat().st_size == 2_000_000
    assert 'KEY = "***"' in (home / "runs/a/code/0/pay.py").read_text()


def test_an_extended_run_is_rerun_with_its_new_total():
    rltrack.train("dqn", "CartPole-v1", name="a", **QUICK, **TINY)
    rltrack.resume("a", steps=30)
    params = rltrack.train(like="a").as_json()["params"]
    assert (params["steps"], params["horizon"]) == (30, None)


def test_a_module_that_is_imported_by_name_is_kept(home):
    Path("lab").mkdir()
    Path("lab/big.py").write_text("")
    env = write_env(pay=1, more="import importlib\nimportlib.import_module('b' + 'ig')")
    train("dqn", env, name="a", **TINY)
    assert (home / "runs/a/code/0/big.py").exists()


def test_code_that_is_gone_is_offered_but_not_run(cli):
    train("dqn", write_env(pay=1), name="a", **TINY)
    Path("lab/shop.py").unlink()
    for command in (["eval", "a"], ["resume", "a", "--steps=20"], ["train", "--like=a"]):
        assert "add --stored-code" in cli(*command, code=2).stderr
    assert cli("eval", "a", "--stored-code", "--json").data["mean"] == 3


def test_the_script_that_defines_an_env_is_kept_and_a_rerun_finds_its_objects(home, monkeypatch):
    Path("script.py").write_text("# defines the env")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", "script.py", raising=False)
    train("dqn", lambda: Dial(level=2), name="a", seeds="3,4", **TINY)
    [kept] = home.glob("runs/a/code/*/script.py")
    assert kept.read_text() == "# defines the env"
    rerun = rltrack.train(like="a/seed-4")
    assert (rerun.runs["seed"].tolist(), rerun.score) == ([4], 10)
