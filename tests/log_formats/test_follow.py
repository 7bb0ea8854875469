import math
import struct
import subprocess
import sys

import numpy as np
import pytest

from rltrack.log_formats.base import Scalar
from rltrack.log_formats.follow import RunReader, find_log_files
from rltrack.log_formats.returns import Returns, choose_returns, no_returns
from rltrack.tracking.returns import ReturnLog
from rltrack.tracking.writer import RunWriter
from support.logs import write_events

MONITOR = '#{"t_start": 100.0, "env_id": "CartPole-v1"}\nr,l,t\n'


def following(*paths, skip_bytes=0):
    reader = RunReader()
    for path in paths:
        reader.add(path, skip_bytes)
    return reader


def points(reader, **options):
    return [scalar[:3] for scalar in reader.read(**options)]


@pytest.mark.parametrize("name", ["events", "progress.csv", "progress.txt", "monitor.csv"])
def test_a_file_that_grows_by_the_byte_gives_each_point_once(tmp_path, name):
    texts = {
        "progress.csv": "a,time/total_timesteps,b\r\n1.5,10,\r\n,20,2.5\r\n",
        "progress.txt": "Epoch\ta\tb\tTime Steps\n\t1.5\t\t10\n\t\t2.5\t20\n",
        "monitor.csv": MONITOR + "1.5,10,0.1\n2.5,10,0.2\n",
    }
    expected = [("a", 10, 1.5), ("b", 20, 2.5)]
    path = write_events(tmp_path, expected) if name == "events" else tmp_path / name
    content = texts[name].encode() if name in texts else path.read_bytes()
    reader, seen = following(path), []
    for size in range(len(content) + 1):
        path.write_bytes(content[:size])
        seen += points(reader)
    seen += points(reader, is_complete=True)
    if name == "monitor.csv":
        assert [one[1:] for one in seen[::2]] == [one[1:] for one in expected]
    else:
        assert seen == expected
    assert not reader.skipped


def test_a_rewrite_for_a_new_column_is_waited_for_at_every_byte(tmp_path):
    path = tmp_path / "progress.csv"
    old = b"a,step\n1.5,10\n2.5,20\n3.5,30\n"
    new = b"a,step,b\n1.5,10,\n2.5,20,\n3.5,30,\n4.5,40,7.5\n"
    for size in range(len(new)):
        path.write_bytes(old)
        reader = following(path)
        seen = points(reader)
        for content in (new[:size] + old[size:], new):
            path.write_bytes(content)
            seen += points(reader)
        assert seen[2:] == [("a", 30, 3.5), ("a", 40, 4.5), ("b", 40, 7.5)], size


def test_scalars_may_be_tensors_and_all_else_is_passed_over(tmp_path):
    pair = {"dtype": "DT_FLOAT", "float_val": [1, 2], "tensor_shape": {"dim": [{"size": 2}]}}
    table = b"|param|value|\n|-|-|\n|env_id|Acrobot-v1|\n|seed|1|"
    values = {
        "packed": {"tensor": {"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", 1.5)}},
        "listed": {"tensor": {"dtype": "DT_DOUBLE", "double_val": [0.1]}},
        "pair": {"tensor": pair},
        "histogram": {"histo": {"num": 1}},
        "hyperparameters/text_summary": {"tensor": {"dtype": "DT_STRING", "string_val": [table]}},
    }
    reader = following(write_events(tmp_path, [(tag, 3, one) for tag, one in values.items()]))
    assert points(reader) == [("packed", 3, 1.5), ("listed", 3, 0.1)]
    assert reader.env_id == "Acrobot-v1"


def test_a_damaged_event_costs_only_itself(tmp_path):
    path = write_events(tmp_path, [("a", 1, 1.0), ("spoilt", 2, 2.0), ("a", 3, 3.0)])
    path.write_bytes(path.read_bytes().replace(b"spoilt", b"spoils"))
    reader = following(path)
    assert points(reader, is_complete=True) == [("a", 1, 1.0), ("a", 3, 3.0)]
    assert "is damaged" in reader.skipped[0].reason


def test_a_tag_in_two_formats_comes_once_and_steps_that_begin_again_count_on(tmp_path):
    events = write_events(tmp_path, [("a", 10, 1.0), ("a", 20, 2.0), ("a", 10, 3.0)])
    (table := tmp_path / "progress.csv").write_text("a,b,step\n1,5,10\n2,,20\n")
    expected = [("a", 10, 1), ("a", 20, 2), ("a", 30, 3), ("b", 10, 5)]
    assert points(following(events, table)) == expected


def test_the_steps_of_monitor_workers_add_up_without_the_evaluations(tmp_path):
    rows = {"0": "1,10,1\n3,10,3\n", "1": "2,5,2\n", "eval": "9,500,2.5\n"}
    for name, text in rows.items():
        (tmp_path / f"{name}.monitor.csv").write_text(MONITOR + text)
    seen = points(following(*find_log_files(tmp_path)))
    assert [one[1:] for one in seen if one[0] == "train/episode_return"] == [
        (10, 1),
        (15, 2),
        (25, 3),
    ]
    assert ("eval/episode_return", 15, 9) in seen


def test_what_an_earlier_run_left_in_a_file_is_passed_over(tmp_path):
    old = "a,step\n1.5,10\n"
    (path := tmp_path / "progress.csv").write_text(old + "2.5,5\n", newline="")
    assert points(following(path, skip_bytes=len(old))) == [("a", 5, 2.5)]


def test_evaluations_are_followed_as_they_are_written_anew(tmp_path):
    reader = following(path := tmp_path / "evaluations.npz")
    assert points(reader) == []
    np.savez(path, timesteps=[10], results=[[1, 3]])
    assert points(reader) == [("eval/mean_reward", 10, 2)]
    np.savez(path, timesteps=[10, 20], results=[[1, 3], [5, 7]])
    path.write_bytes((whole := path.read_bytes())[:-30])
    assert points(reader) == []
    path.write_bytes(whole)
    assert points(reader) == [("eval/mean_reward", 20, 6)]


@pytest.mark.parametrize(
    ("counts", "asked", "expected"),
    [
        ({"rollout/ep_rew_mean": 50, "eval/mean_reward": 60}, None, "means:rollout/ep_rew_mean"),
        ({"rollout/ep_rew_mean": 2, "eval/mean_reward": 200}, None, "evaluations:eval/mean_reward"),
        ({"AverageEpRet": 9, "train/episode_return": 3}, None, "episodes:train/episode_return"),
        ({"latest_score": 1}, "latest_score", "episodes:latest_score"),
        ({"avg_score": 1}, "avg_score", "means:avg_score"),
        ({"test/score": 1}, "test/score", "evaluations:test/score"),
        ({"score": 1}, "means:score", "means:score"),
    ],
)
def test_returns_are_recognized(counts, asked, expected):
    chosen = choose_returns(counts, asked)
    assert f"{chosen.kind}:{chosen.tag}" == expected
    assert Returns.parse(str(chosen)) == chosen


def test_the_error_lists_the_tags():
    assert choose_returns({"loss": 3, "my_reward": 3}) is None
    assert "The tags are: my_reward, loss. Choose one with --returns" in str(
        no_returns(["loss", "my_reward"])
    )
    assert "Did you mean 'my_reward'" in str(no_returns(["my_reward"], "my_rewards"))


def test_growing_returns_are_stored_as_means_or_as_episodes(tmp_path):
    about = {"name": "a", "kind": "seed", "experiment": "e", "description": ""}
    writer = RunWriter.open(tmp_path / "runs" / "a", **about, params={}, tags={})
    log = ReturnLog(writer)
    for step in (10, 20):
        log.add([Scalar("rollout/ep_rew_mean", step, step / 2, math.nan)])
    run = writer.reader()
    assert (run.summary.rolling_return, run.summary.is_scored_by_training) == (10, True)
    assert list(run.returns()["r"]) == [5, 10]
    assert run.episodes().empty
    log.add(Scalar("charts/episodic_return", 30 + n // 2, n, 1.0) for n in range(200))
    log.close()
    run = writer.reader()
    assert (run.summary.final_return, len(run.episodes())) == (149.5, 200)
    assert run.metric("train/rolling_return").iloc[-1] == 149.5


def test_following_imports_nothing_heavy():
    code = (
        "import sys, rltrack.log_formats.follow, rltrack.log_formats.tensorboard;"
        "assert not {'numpy', 'pandas', 'torch', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_folders_of_runs_are_not_searched(tmp_path):
    own, _ = (write_events(tmp_path / name, []) for name in ("tb", "run/tb"))
    for folder in (tmp_path, tmp_path / "run"):
        (folder / "record.json").touch()
    assert find_log_files(tmp_path, unless_beside="record.json") == [own]


def test_more_writers_get_their_folders_names(tmp_path):
    run = tmp_path / "test"
    logged = {"": "loss", "loss_a": "loss", "test": "loss", "eval_logs": "eval/mean_reward"}
    files = [write_events(run / folder, [(tag, 1, 1)]) for folder, tag in logged.items()]
    tags = [tag for tag, _, _ in points(following(*files))]
    assert tags == ["loss", "loss_a/loss", "test/loss", "eval/mean_reward"]


@pytest.mark.parametrize(("start", "steps"), [(2000, [10, 20, 30, 40]), (1001, [10, 20, 10, 20])])
def test_steps_count_on_in_a_later_file_but_not_in_one_beside_it(tmp_path, start, steps):
    logged = [("rollout/ep_rew_mean", 10, 1), ("rollout/ep_rew_mean", 20, 2)]
    first = write_events(tmp_path / "PPO_1", logged)
    second = write_events(tmp_path / "PPO_2", logged, start=start)
    assert [step for _, step, _ in points(following(first, second))] == steps
