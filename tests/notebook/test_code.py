import json
import subprocess
import sys
from pathlib import Path

import pytest

import rltrack
from rltrack.config.code_secrets import star_code, star_diff
from support import QUICK, quick_flags, train
from support.envs import Dial
from support.own_env import write_env

pytestmark = pytest.mark.usefixtures("no_plots", "forget_own_modules")

TINY = {"steps": 10, "engine": "eager"}


def git(*arguments):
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


def test_the_git_diff_and_the_folder_are_kept_without_secrets(cli, home):
    env = write_env(pay=1)
    for name in (".env", "settings.yaml"):
        Path(name).write_text("")
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "Begin")
    Path(".env").write_text("ANYTHING=hunter2hunter2")
    Path("settings.yaml").write_text("api_key: hunter2hunter2\n")
    write_env(pay=2, more='API_KEY = "hunter2hunter2"\nimport big')
    Path("lab/big.py").write_text("#" * 2_000_000)
    cli("train", "dqn", env, "--name=a", *quick_flags(**TINY))
    code = home / "runs/a/code"
    index = json.loads((code / "index.json").read_text())
    assert index["working_folder"] == str(Path.cwd())
    assert (index["starred"], index["left_out"]) == (["pay.py"], ["big.py"])
    assert "+PAY = 2" in (code / "git.diff").read_text()
    assert not any("hunter2" in path.read_text() for path in code.rglob("*.*"))


@pytest.mark.parametrize(
    "line",
    [
        'url = f"postgresql://{user}:{password}@{host}/db"',
        "token = tokens[0]",
        'pad_token = "padding"',
        'key = os.environ["API_KEY"]',
    ],
)
def test_code_that_holds_no_secret_is_kept_as_it_is(line):
    assert star_code(line) == line


@pytest.mark.parametrize(
    "line",
    [
        'url = "postgresql://me:s3cr3t-s3cr3t@host/db"',
        'os.environ["HF_TOKEN"] = "s3cr3t-s3cr3t"',
        'login(password="s3cr3t-s3cr3t")',
        'os.getenv("API_KEY", "s3cr3t-s3cr3t")',
        'Client("sk-s3cr3t-s3cr3t-s3cr3t-s3cr3t")',
    ],
)
def test_secrets_in_code_are_starred(line):
    assert "s3cr3t" not in star_code(line)


def test_an_extended_run_is_rerun_with_its_horizon():
    rltrack.train("dqn", "CartPole-v1", name="a", **QUICK, **TINY)
    rltrack.resume("a", steps=30)
    params = rltrack.train(like="a").as_json()["params"]
    assert (params["steps"], params["horizon"]) == (30, 10)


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


@pytest.mark.parametrize(
    "line", ["@@ -9,3 +9,3 @@ password: s3cr3t-s3cr3t", r'+  "API_KEY = \"s3cr3t-s3cr3t\"\n",']
)
def test_a_diff_has_no_secret_in_a_heading_or_a_notebook(line):
    assert "s3cr3t" not in star_diff(f"diff --git a/x b/x\n{line}\n")
