import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from click.shell_completion import ShellComplete

from rltrack.cli.main import main
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest

FILES = "<files>"

# Each loads the completion as the manual says, and prints what Tab offers after `rltrack resume f`.
SCRIPTS = {
    "bash": """
        eval "$(_RLTRACK_COMPLETE=bash_source rltrack)"
        COMP_WORDS=(rltrack resume f) COMP_CWORD=2
        _rltrack_completion rltrack
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    # zsh's own compadd works only under its line editor.
    "zsh": """
        autoload -U compinit && compinit -D -u
        eval "$(_RLTRACK_COMPLETE=zsh_source rltrack)"
        compadd() { print -l ${(P)@[-1]} }
        words=(rltrack resume f) CURRENT=3
        $_comps[rltrack]
    """,
    "fish": """
        _RLTRACK_COMPLETE=fish_source rltrack | source
        complete --do-complete 'rltrack resume f'
    """,
}


@pytest.fixture(autouse=True)
def _runs(home, monkeypatch):
    for name in ("first", "fifth", "second", "far apart"):
        Home().create(name, "", Manifest(kind="run"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("t", ["tag", "train", "tune"]),
        ("train dd", ["ddpg", "ddqn"]),
        ("tune stud", [FILES]),
        ("train dqn dd", [FILES]),
        ("train dqn CartPole-v1 --buffer p", ["prioritized"]),
        ("train dqn CartPole-v1 --logger t", ["tensorboard"]),
        ("train dqn CartPole-v1 --engine c", ["compiled"]),
        ("train --from-s", ["--from-study"]),
        ("train --from-study s", ["second"]),
        ("resume ", ["fifth", "first", "second"]),
        ("eval first --checkpoint f", ["final"]),
        ("plot first s", ["second"]),
        ("plot first logs/", [FILES]),
        ("plot first -o ", [FILES]),
        ("import ", [FILES]),
    ],
)
def test_what_tab_offers(line, expected):
    *before, typed = line.split(" ")
    offers = ShellComplete(main, {}, "rltrack", "").get_completions(before, typed)
    assert [FILES if offer.type == "file" else offer.value for offer in offers] == expected


@pytest.mark.parametrize("shell", SCRIPTS)
def test_a_real_shell_completes_names(shell, tmp_path, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.setenv("HOME", str(tmp_path))
    result = subprocess.run([shell, "-c", SCRIPTS[shell]], capture_output=True, text=True)
    assert result.stdout.split() == ["fifth", "first"], result.stderr


def test_completing_imports_nothing_heavy():
    request = {"_RLTRACK_COMPLETE": "bash_complete", "COMP_WORDS": "rltrack train d"}
    env = os.environ | request | {"COMP_CWORD": "2", "PYTHONPROFILEIMPORTTIME": "1"}
    command = [sys.executable, "-m", "rltrack"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "dqn" in result.stdout
    assert "click" in imported
    assert not imported & {"torch", "gymnasium", "mlflow", "optuna", "pandas"}
