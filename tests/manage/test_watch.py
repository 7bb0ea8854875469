"""`watch`, on records whose steps and times are known."""

import os
import subprocess
import sys
import time
from io import StringIO

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

import rltrack
from rltrack.cli.watch_view import fitted, sparkline
from rltrack.storage.files import write_json
from rltrack.storage.home import Home
from rltrack.storage.journal import Journal
from rltrack.storage.manifest import Manifest
from rltrack.storage.queue import QueueState
from rltrack.tracking.writer import RunWriter
from support.folders import unchanged

EVAL = "eval/return_mean"
PARAMS = {"agent.name": "dqn", "env.id": "Maze-v0", "steps": 1000}


def record(folder, kind, **params):
    tags = {"rltrack.seed": folder.name[5:]} if folder.name.startswith("seed-") else {}
    about = {"name": folder.name, "experiment": "e", "description": ""}
    return RunWriter.open(folder, kind=kind, params=PARAMS | params, tags=tags, **about)


def seed(folder, steps, speed):
    writer = record(folder, "seed")
    for step in range(100, steps + 1, 100):
        event = {"event": "metrics", "step": step, "time": time.time() - (steps - step) / speed}
        Journal(folder).append(event | {"values": {EVAL: step / 10}})
    return writer


def create(name, kind="run"):
    return Home().folder(Home().create(name, "", Manifest(kind=kind)))


@pytest.fixture
def group():
    """One seed has ended, two are under way, and one is waiting."""
    record(folder := create("job"), "group", seeds=[0, 1, 2, 3])
    (done := seed(folder / "seed-0", 1000, 10)).summarize(steps=1000)
    done.finish("FINISHED")
    seed(folder / "seed-1", 600, 10).summarize(health={"values": "the [red]values\x1b[2J grow."})
    seed(folder / "seed-2", 200, 30)
    return folder


def screen(width=80, height=24):
    console = Console(file=StringIO(), width=width, height=height)
    console.print(fitted(rltrack.watch()["runs"], console))
    return console.file.getvalue()


def test_progress_speed_and_time_left(cli, home, group):
    with Home().hold("job"):
        (run,) = cli("watch", "--json").data["runs"]
        (listed,) = cli("runs", "--json").data["runs"]
        assert "RUNNING 45%, 55 seconds left" in cli("runs").stdout
        text = cli("watch", "job").stdout
    for one in (run, listed):
        figures = one["progress"], one["steps_per_second"], one["seconds_left"]
        assert figures == pytest.approx((0.45, 40, 2200 / 40), rel=0.01)
    assert [one["evaluation"] for one in run["seeds"]] == [100, 60, 20]
    assert "seed-1 600/1k 10 0:40 60 ▁▂▄▅▇█" in " ".join(text.split())
    assert "Warning, seed-1: the [red]values [2J grow." in text


def test_it_tells_a_dead_process_from_a_slow_one(cli, home, group, monkeypatch):
    with unchanged(home):
        assert "Its process has died. Continue with: rltrack resume job" in cli("watch").stdout
        (run,) = rltrack.watch()["runs"]
    assert (run["status"], run["steps_per_second"], run["seconds_left"]) == ("KILLED", None, None)

    with Home().hold("job"):
        os.utime(group / "seed-2/journal.jsonl", (0, 0))  # it is from before this start
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 300)
        (run,) = rltrack.watch()["runs"]
        assert "quiet 5:0" in screen()
    assert [one["state"] for one in run["seeds"]] == ["finished", "slow", "waiting"]
    assert (run["state"], run["status"], run["seconds_left"]) == ("slow", "RUNNING", None)


def test_what_has_ended_is_shown_only_by_name(cli):
    assert "Nothing is running" in cli("watch").stdout
    seed(create("job"), 1000, 10).finish("FINISHED")
    assert cli("watch", "--json").data == {"runs": []}
    assert rltrack.watch("job")["runs"][0]["state"] == "finished"
    assert "has no trial-3" in cli("watch", "job/trial-3", code=2).stderr


def test_waiting_in_the_queue_is_shown_as_that(cli):
    record(folder := create("job"), "group", seeds=[0, 1])
    seed(folder / "seed-0", 200, 10)
    QueueState(running=0, waiting=2, reason="Priority").write(folder)
    with Home().hold("job"):
        (run,) = rltrack.watch()["runs"]
        assert (run["state"], run["seeds"][0]["state"]) == ("queued", "waiting")
        assert "Waiting in the queue: 2 of 2 workers (Priority)." in screen()
        assert "QUEUED (Priority)" in cli("runs").stdout
    assert "queue" not in screen()


def test_a_study_has_leaders_and_a_budget_and_fits_the_terminal():
    tune = {"tune.budget": 100, "tune.objective": ["seconds"]}
    study = record(folder := create("學" * 60, "study"), "study", **tune)
    params = {"agent.lr": 0.001, "buffer.name": "x" * 200}
    rows = [{"number": n, "state": "COMPLETE", "value": n % 7, "params": params} for n in range(9)]
    write_json(folder / "trials.json", {"trials": rows, "minimize": True})
    spent = [(10 * n, n / 10) for n in range(91)]
    plan = {"stage": "search", "search_runs": 100, "test_runs": 10, "spent": spent}
    study.summarize(progress=plan)
    for number in range(9, 39):
        record(folder / f"trial-{number}", "trial")
        seed(folder / f"trial-{number}/seed-0", 200, 100)
    with Home().hold(folder.name):
        (seen,) = rltrack.watch()["runs"]
        lines = screen().splitlines()
        study.summarize(progress=plan | {"deadline": time.time() + 500})
        assert rltrack.watch()["runs"][0]["seconds_left"] == pytest.approx(1500, abs=100)
    assert [one["number"] for one in seen["leaders"]] == [0, 7, 1]
    assert (seen["runs_spent"], seen["seconds_left"]) == pytest.approx((15, 9500))
    assert "Searching. Spent 15.0 of 100 runs." in lines
    assert len(lines) <= 24
    assert max(map(cell_len, lines)) <= 80
    assert lines[0].endswith("running")
    assert lines[-1].startswith("  and ")


def test_old_deaths_and_a_small_terminal_hide_nothing_that_is_alive(group):
    for number in range(8):
        seed(create(f"old-{number}"), 100, 10)
    with Home().hold("job"):
        assert "seed-2" in screen()
        assert "and 3 more" in screen()
        first = screen(height=9).splitlines()[0]
    assert " ".join(first.split()) == "job dqn on Maze-v0 45% 40 steps/s 55 seconds left running"


@given(st.lists(st.integers(-20, 3), max_size=25), st.integers(1, 50))
def test_an_outline_has_the_latest_point_and_none_that_was_retracted(tmp_path_factory, moves, n):
    journal, step = Journal(tmp_path_factory.mktemp("run")), 0
    for number, move in enumerate(moves):
        if move > 0:
            step = max(step - move, 0)
            journal.append({"event": "retract", "steps": {EVAL: step + 1}})
        else:
            step += 1
            journal.append({"event": "metrics", "step": step, "time": 0, "values": {EVAL: number}})
    points, outline = list(journal.points().get(EVAL, {}).items()), journal.outline(EVAL, n)
    assert outline[-1:] == points[-1:]
    assert set(outline) <= set(points)


def test_a_curve_may_be_flat_or_not_finite():
    assert sparkline([1, float("nan"), 1]) == "▁▁"
    assert sparkline(range(1000))[::13] == "▁█"


def test_it_starts_without_the_large_libraries(group):
    check = (
        "import sys; from rltrack.cli.main import main; main(['watch'], standalone_mode=False); "
        "assert not {'torch', 'pandas', 'mlflow', 'optuna', 'gymnasium'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True, capture_output=True)
