"""`rm` and `gc` with no byte to spare, and what `gc` frees beside the trash."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import rltrack
from rltrack.policies.stored_code import code_in
from rltrack.storage.home import Home
from support import subprocess_env, train
from support.own_env import write_env
from support.records import store_run

_ON_A_FULL_DISK = """
import contextlib, os, shutil, sqlite3, subprocess, sys
import rltrack

subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", "disk"], check=True)
shutil.copytree(os.environ["RLTRACK_HOME"], "disk/home")
os.environ["RLTRACK_HOME"] = "disk/home"
shutil.copytree("disk/home/runs/b", "disk/home/runs/copy")

def fill():
    with open("disk/filler", "ab", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(4096))
    assert shutil.disk_usage("disk").free == 0

fill()
assert rltrack.rm("a", "copy") == ["a", "copy"]
fill()
result = rltrack.gc()
assert result["spared"] == [], result
assert os.listdir("disk/home/trash") == []
assert shutil.disk_usage("disk").free > 500_000
query = "SELECT name, lifecycle_stage FROM runs WHERE name NOT LIKE 'seed%'"
assert sqlite3.connect("disk/home/mlflow.db").execute(query).fetchall() == [("b", "active")]
"""


@pytest.mark.slow
def test_rm_and_gc_free_a_full_disk_and_spare_the_original_of_a_copy(mlflow):
    alone = ["unshare", "--map-root-user", "--mount"]
    Path("disk").mkdir()
    probe = [*alone, "mount", "-t", "tmpfs", "none", "disk"]
    if not shutil.which("unshare") or subprocess.run(probe, check=False).returncode:
        pytest.skip("It needs a small file system of its own.")
    (store_run("a", [1]) / "weights").write_bytes(bytes(600_000))
    store_run("b", [2])
    rltrack.sync()
    subprocess.run(
        [*alone, sys.executable, "-c", _ON_A_FULL_DISK], env=subprocess_env(), check=True
    )


@pytest.mark.usefixtures("no_plots", "forget_own_modules")
def test_gc_frees_unpacked_code_unless_it_is_in_use(home):
    run = train("dqn", write_env(pay=1), name="a", steps=10, engine="eager")
    with code_in(run.folder, Home(), stored=True):
        assert rltrack.gc()["items"] == []
    assert [one["what"] for one in rltrack.gc()["items"]] == ["code"]
    assert not any((home / "code").iterdir())
    assert Path("lab/days.txt").exists()  # the copy had a link to it
    assert rltrack.evaluate("a", stored_code=True).mean == 3


def test_gc_frees_what_a_killed_pack_left(monkeypatch):
    folder = store_run("a", [1])
    with monkeypatch.context() as killed:  # which runs no cleanup
        killed.setattr(zipfile.ZipFile, "write", lambda *_: sys.exit())
        killed.setattr("rltrack.manage.archives.ExitStack.callback", lambda *_, **__: None)
        with pytest.raises(SystemExit):
            rltrack.pack("a", "out/a.zip")
    assert any(Path("out").iterdir())
    with Home().hold("a"):
        assert rltrack.gc()["items"] == []
    assert [(one["name"], one["what"]) for one in rltrack.gc()["items"]] == [("a", "draft")]
    assert not [*Path("out").iterdir(), *folder.glob(".packing*")]
