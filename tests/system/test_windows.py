"""What Windows does differently. Elsewhere, its refusal to move an open file is imitated."""

import os
import threading
from pathlib import Path

import psutil
import pytest

import rltrack
from rltrack.storage.files import read_json, write_json
from rltrack.storage.home import Home
from rltrack.storage.lock import claims_on
from rltrack.system import windows
from support.records import store_run


@pytest.fixture
def refusal(monkeypatch):
    """Is set once a move has been refused."""
    refused = threading.Event()

    def strict(move):
        def move_unless_open(source, target):
            held = [Path(one.path) for one in psutil.Process().open_files()]
            if any(file.is_relative_to(path) for file in held for path in (source, target)):
                raise PermissionError(13, "Access is denied")
            return move(source, target)

        def noted(source, target):
            try:
                return (move if os.name == "nt" else move_unless_open)(source, target)
            except PermissionError:
                refused.set()
                raise

        return noted

    monkeypatch.setattr(windows, "IS_WINDOWS", True)
    monkeypatch.setattr(Path, "rename", strict(Path.rename))
    monkeypatch.setattr(Path, "replace", strict(Path.replace))
    return refused


def read_until(refusal, path):
    def close():
        refusal.wait(60)
        file.close()

    file = path.open("rb")
    threading.Thread(target=close, daemon=True).start()


def test_a_run_is_moved_with_no_file_of_it_open(refusal, cli):
    store_run("a", [1])
    cli("rename", "a", "b")
    cli("rm", "b", "--yes")
    cli("restore", "b")
    assert Home().names() == ["b"]
    assert not refusal.is_set()


def test_a_record_is_replaced_once_its_reader_is_done(refusal, tmp_path):
    write_json(record := tmp_path / "record.json", {"step": 1})
    read_until(refusal, record)
    write_json(record, {"step": 2})
    assert refusal.is_set()
    assert read_json(record) == {"step": 2}


def test_a_lock_is_released_though_another_is_looking_at_it(refusal):
    store_run("a", [1])
    with Home().hold("a") as lock:
        read_until(refusal, lock.path)
    assert refusal.is_set()
    assert not claims_on(Home().folder("a"))


@pytest.mark.skipif("WINEPREFIX" in os.environ, reason="Wine moves a folder with an open file")
def test_a_run_that_another_program_keeps_open_stays_whole(refusal, cli, monkeypatch):
    monkeypatch.setattr(windows, "_SECONDS_TO_BE_CLOSED", 0.05)
    store_run("a", [1])
    with (Home().folder("a") / "manifest.json").open("rb"):
        assert "Close any program" in cli("rm", "a", "--yes", code=2).stderr
    assert rltrack.runs().set_index("name")["score"].to_dict() == {"a": 1}


def test_the_name_of_a_device_is_refused(monkeypatch):
    monkeypatch.setattr(windows, "IS_WINDOWS", True)
    with pytest.raises(rltrack.InputError, match="device"):
        Home().folder("Aux")
    assert Home().folder("auxiliary").name == "auxiliary"


def test_a_link_needs_no_privilege_and_follows_a_new_file(monkeypatch):
    monkeypatch.setattr(windows, "IS_WINDOWS", True)
    source, target = Path("map.txt"), Path("link.txt")
    for text in ("old", "new"):
        source.unlink(missing_ok=True)
        source.write_text(text)
        windows.link(source, target)
        assert (target.read_text(), target.is_symlink()) == (text, False)


def test_files_are_expanded_but_not_names_or_variables(monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    for name in ("dqn.yaml", "b.csv", "a.csv"):
        Path(name).touch()
    kept = ["dqn*", "study/trial-*", "*.npz", "key=${SECRET}", "%SECRET%", "LABEL=*.csv"]
    assert windows.expand_paths(["*.csv", *kept]) == ["a.csv", "b.csv", *kept]
    assert windows.expand_paths(["~/logs"]) == [str(Path.home() / "logs")]
