import math
import pickle
from pathlib import Path

import numpy as np
import pytest

from rltrack.errors import InputError
from rltrack.log_formats.runs import read_logs
from support.logs import write_events
from support.records import write_monitor

MEAN = "rollout/ep_rew_mean"


def events(folder, values, *, tag=MEAN, first=10, start=1_000.0):
    points = [(tag, first + 10 * n, value) for n, value in enumerate(values)]
    return write_events(Path(folder), points, start=start)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def evaluations(folder, means):
    Path(folder).mkdir(parents=True, exist_ok=True)
    path, steps = Path(folder, "evaluations.npz"), 10 * np.arange(1, len(means) + 1)
    np.savez(path, timesteps=steps, results=[[one - 1.0, one + 1.0] for one in means])
    return path


def read(path, asked=None):
    [log] = read_logs([Path(path)], asked)[0].values()
    return log


def curve(log):
    return list(zip(log.episodes["step"], log.episodes["r"], strict=True))


def runs(path):
    return {place.as_posix(): log for place, log in read_logs([Path(path)])[0].items()}


def test_a_continued_run_is_one_without_its_pause():
    events("a", [3, 4], first=30, start=10_000)
    events("a", [1, 2], start=9_000)
    log = read("a")
    assert curve(log) == [(10, 1), (20, 2), (30, 3), (40, 4)]
    assert (list(log.episodes["t"]), log.skipped) == ([1, 2, 3, 4], [])


def test_a_resume_replaces_the_steps_that_it_logs_again():
    events("a", [1, 2, 3, 4])
    events("a", [7], first=30, start=2_000)
    assert curve(log := read("a")) == [(10, 1), (20, 2), (30, 7)]
    assert "2 points of earlier files" in log.skipped[0].reason


def test_writers_at_the_same_time_lose_nothing():
    events("a", [1, 3, 5], tag="charts/episodic_return")
    events("a", [2, 4], tag="charts/episodic_return", first=15, start=1_001)
    assert list(read("a").episodes["r"]) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("name", ["events", "progress.csv", "progress.txt", "evaluations.npz"])
def test_a_file_cut_anywhere_gives_its_first_points_and_no_wrong_one(name):
    values = [1.25, 2.25, 3.25]
    rows = "".join(f"{10 * (n + 1)},{value}\n" for n, value in enumerate(values))
    path = {
        "events": lambda: events("a", values),
        "progress.csv": lambda: write(name, f"time/total_timesteps,{MEAN}\n{rows}"),
        "progress.txt": lambda: write(name, f"Time Steps,AverageEpRet\n{rows}".replace(",", "\t")),
        "evaluations.npz": lambda: evaluations("a", values),
    }[name]()
    content, whole, counts = path.read_bytes(), curve(read(path)), []
    assert whole == [(10, 1.25), (20, 2.25), (30, 3.25)]
    # A table's first rows have too few before them to show that a number has lost digits.
    first = content.index(b"2.25") + 4 if "progress" in name else 0
    for size in range(first, len(content), len(content) // 40 + 1):
        path.write_bytes(content[:size])
        try:
            found = curve(read(path))
        except InputError:
            found = []
        assert found == whole[: len(found)], content[:size]
        counts.append(len(found))
    assert 2 in counts


@pytest.mark.parametrize(("last", "kept"), [("12", 1), ("1.5e-0", 1), ("1.5", 1), ("1.5e-05", 2)])
def test_a_cut_is_seen_in_a_column_with_gaps(last, kept):
    log = read(write("progress.csv", f"step,loss\n1,2.5e-05\n2,\n3,{last}"))
    assert len(log.metrics["loss"].value) == kept


@pytest.mark.parametrize(
    ("name", "log_format"),
    [
        ("events.out.tfevents.1.host", "TensorBoard event files"),
        ("progress.csv", "progress.csv"),
        ("progress.txt", "progress.txt"),
        ("evaluations.npz", "evaluations.npz"),
    ],
)
@pytest.mark.parametrize("text", ["", "some words\nand more\n"])
def test_nothing_to_read_names_the_format(name, log_format, text):
    with pytest.raises(InputError, match=f"nothing could be read as {log_format}"):
        read(write(f"a/{name}", text).parent)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled():
    np.savez("evaluations.npz", timesteps=[1], results=np.array([Trap()]))
    Path("other.npz").write_bytes(pickle.dumps(Trap()))
    for name, reason in {"evaluations.npz": "never loaded", "other.npz": "no archive"}.items():
        with pytest.raises(InputError, match=reason):
            read(name)
    assert not Path("unpickled").exists()


def test_the_folders_of_one_seed_are_one_run():
    for seed in "ab":
        write_monitor(f"tree/{seed}/monitor/0.monitor.csv", [1, 2])
        write_monitor(f"tree/{seed}/eval/monitor.csv", [9])
        evaluations(f"tree/{seed}/eval", [5])
        events(f"tree/{seed}/tb/PPO_1", [1.5])
    found = runs("tree")
    assert list(found) == ["tree/a", "tree/b"]
    for log in found.values():
        assert (list(log.episodes["r"]), set(log.metrics)) == ([1, 2], {MEAN, "eval/mean_reward"})


def test_the_folders_of_more_writers_are_no_seeds():
    events("a", [1, 2], tag="score")
    events("a/loss_actor", [3], tag="loss")
    events("a/eval", [4], tag="score")
    events("a/1700000000.25", [5], tag="best")
    expected = {"score", "loss_actor/loss", "eval/score", "1700000000.25/best"}
    assert set(read("a").metrics) == expected


def test_the_same_returns_in_two_trees_count_once():
    for number, episodes in enumerate([[1, 3, 8], [2, 4, 9]], 1):
        write_monitor(f"zoo/logs/ppo/Env_{number}/0.monitor.csv", episodes)
        events(f"zoo/tb/PPO_{3 - number}", np.cumsum(episodes) / [1, 2, 3])
    found = runs("zoo").values()
    assert [list(log.metrics[MEAN].value) for log in found] == [[1, 2, 4], [2, 3, 5]]
    assert [list(log.episodes["r"]) for log in found] == [[1, 3, 8], [2, 4, 9]]


def test_evaluations_above_several_runs_are_no_seed():
    events("tree/PPO_1", [1])
    events("tree/PPO_2", [2])
    evaluations("tree", [5])
    logs, [note] = read_logs([Path("tree")])
    assert [curve(log) for log in logs.values()] == [[(10, 1)], [(10, 2)]]
    assert "Skipped the evaluations.npz of tree" in note


@pytest.mark.posix
@pytest.mark.posix
def test_a_tree_may_mix_formats_and_links(tmp_path):
    events("tree/a", [1, 2, 3])
    write("elsewhere/progress.txt", "AverageEpRet\n4.5\n")
    Path("tree/b").symlink_to(tmp_path / "elsewhere")
    Path("tree/a/up").symlink_to(tmp_path)
    logs, [note] = read_logs([Path("tree")])
    assert [log.returns.tag for log in logs.values()] == [MEAN, "AverageEpRet"]
    assert "no returns in common" in note


def test_seeds_share_the_tag_that_they_all_have():
    for seed, rollouts in {"a": 1, "b": 9}.items():
        events(f"tree/{seed}", range(rollouts))
        evaluations(f"tree/{seed}", [5] * 6)
    assert {log.returns.tag for log in runs("tree").values()} == {MEAN}


def test_a_format_that_is_spoilt_costs_only_itself():
    events("a", [1])
    write("a/evaluations.npz", "")
    assert curve(log := read("a")) == [(10, 1)]
    assert log.skipped[0].path.name == "evaluations.npz"


def test_returns_that_end_in_nan_are_reported():
    events("a", [math.nan, 1, math.nan])
    assert curve(log := read("a")) == [(20, 1)]
    assert "1 point of" in log.skipped[0].reason
    assert "may have diverged" in log.skipped[0].reason


def test_a_table_may_have_any_name_if_it_has_returns():
    assert curve(read(write("seed 1.csv", f"{MEAN},step\n1.5,7\n"))) == [(7, 1.5)]
    path = write("download.csv", "Wall time,Step,Value\n1700000000.5,7,2.5\n")
    assert curve(read(path, "Value")) == [(7, 2.5)]


def test_points_without_a_step_are_counted():
    write_events(Path("a"), [(MEAN, 0, 5), (MEAN, 0, 6)])
    assert curve(read("a")) == [(1, 5), (2, 6)]


@pytest.mark.parametrize(
    "text",
    [
        "AverageEpRet\tTime Steps\tloss\t\n-1.5\t4000\t2.5e-06\t\n",
        "Results of 2024\n\nAverageEpRet;Time Steps;loss\r\n-1,5;4000;2.5e-06\r\n",
        '\ufeff"AverageEpRet","Time Steps","loss"\n"-1.5","4000","2.5e-06"',
    ],
)
def test_a_table_may_be_saved_in_many_ways(text):
    Path("progress.txt").write_bytes(text.encode())
    log = read("progress.txt")
    assert (curve(log), log.metrics["loss"].value, log.skipped) == ([(4000, -1.5)], [2.5e-6], [])


def test_a_cell_that_is_no_number_is_reported_unless_its_column_is_text():
    log = read(write("progress.csv", "a,b,host,won\n1,(2.5),n1,True\n#REF!,(3.5),n1,False\n"))
    assert [(row.line, row.reason[:7]) for row in log.skipped] == [(2, "'(2.5)'"), (3, "'#REF!'")]
    assert list(log.metrics["won"].value) == [1, 0]
