from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import rltrack
from rltrack.analysis.results import read_result
from rltrack.log_formats.runs import read_logs
from rltrack.storage.files import write_json
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from rltrack.tracking.writer import RunWriter
from support.records import store_run, write_monitor


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.png", b"\x89PNG"), ("a.jpg", b"\xff\xd8"), ("a.svg", b"<?xml"), ("a.pdf", b"%PDF")],
)
def test_formats(cli, name, start):
    cli("plot", write_monitor("monitor.csv", [1, 2, 3]), "-o", name)
    assert Path(name).read_bytes().startswith(start)


def test_data_holds_the_plotted_numbers_of_any_mix(cli):
    store_run("ours", [0.0, 0.0])
    write_monitor("theirs/monitor.csv", [4, 8], length=7)
    cli("plot", "ours", "theirs", "-o", "a.png", "--data=a.csv", "--window=2", "--band=minmax")
    assert Path("a.csv").read_text().splitlines() == [
        "source,x,value,low,high",
        "ours,10,1.5,1.0,2.0",
        "ours,20,2.0,1.5,2.5",
        "ours,30,3.0,2.5,3.5",
        "theirs,7,4.0,4.0,4.0",
        "theirs,14,6.0,4.0,8.0",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"x": "episodes"}, [1, 2, 3]), ({"x": "time"}, [1, 2, 3]), ({"limit": 25}, [10, 20])],
)
def test_axes(options, expected):
    write_monitor("monitor.csv", [1, 2, 3])
    assert list(rltrack.plot("monitor.csv", **options).data["x"]) == expected


def test_each_env_has_a_panel_with_its_threshold():
    write_monitor("tree/a/monitor.csv", [1, 2])
    write_monitor("tree/b/monitor.csv", [3, 4], env="Acrobot-v1")
    made = rltrack.plot("tree")
    thresholds = {axes.get_title(): axes.lines[-1].get_ydata()[0] for axes in made.figure.axes}
    assert thresholds == {"CartPole-v1": 475, "Acrobot-v1": -100}
    [legend] = made.figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["tree", "Solved"]
    assert not any(axes.get_legend() for axes in made.figure.axes)
    assert set(made.data["source"]) == {"tree (CartPole-v1)", "tree (Acrobot-v1)"}
    assert made._repr_png_()[0].startswith(b"\x89PNG")


def test_a_figure_has_the_size_that_is_asked_for(cli):
    write_monitor("tree/a/monitor.csv", [1, 2])
    write_monitor("tree/b/monitor.csv", [3, 4], env="Acrobot-v1")
    cli("plot", "tree", "-o", "a.svg", "--size=6.75x2.5")
    page = ElementTree.parse("a.svg").getroot()
    assert (page.get("width"), page.get("height")) == ("486pt", "180pt")
    upper, lower = rltrack.plot("tree", size=(3.25, 5)).figure.axes
    assert upper.bbox.y0 > lower.bbox.y1


def test_a_metric_has_the_clock_of_the_episodes():
    folder = store_run("ours", [0.0])  # an episode of 10 steps a second
    RunWriter(folder / "seed-0").metrics(45, {"loss/td": 0.1})
    for x, expected in {"time": [1, 2, 3, 4.5], "episodes": [1, 2, 3, 3]}.items():
        assert list(rltrack.plot("ours", metric="loss/td", x=x).data["x"]) == expected
    points = read_result("ours", Home()).metrics().query("key == 'loss/td'")
    assert list(points["time"]) == [1, 2, 3, 4.5]


def test_a_shared_label_pools_seeds_of_unequal_length():
    write_monitor("a/monitor.csv", [1, 1])
    write_monitor("b/monitor.csv", [3, 3, 3])
    assert list(rltrack.plot("both=a", "both=b").data["value"]) == [2, 2, 2]


@pytest.mark.parametrize("again", ["a", "a/train", "a/train/0.monitor.csv"])
def test_a_file_that_is_named_again_is_no_second_seed(again):
    write_monitor("a/train/0.monitor.csv", [1])
    write_monitor("a/train/1.monitor.csv", [3])
    write_monitor("b/monitor.csv", [8])
    [group] = rltrack.compare(f"all=./{again}", "all=a", "all=b").data["groups"]
    assert group["scores"] == [2, 8]
    logs, _ = read_logs([Path(again), Path("a")])
    assert [len(log.episodes) for log in logs.values()] == [2]


def test_a_run_in_progress_plots_without_its_half_written_row():
    folder = store_run("going", [0.0]) / "seed-0"
    RunWriter(folder)  # reopened, so running
    with (folder / "episodes.monitor.csv").open("a") as monitor:
        monitor.write("9.0,10,4.0,4")
    made = rltrack.plot("going")
    assert (list(made.data["x"]), made.notes) == ([10, 20, 30], [])


@pytest.mark.parametrize(("objective", "best"), [("final", 1), ("seconds", 0)])
def test_a_study_without_a_winner_plots_as_its_best_trial_so_far(objective, best):
    folder = Home().folder(Home().create("going", "", Manifest(kind="study")))
    about = {"experiment": "", "description": "", "tags": {}}
    RunWriter.open(
        folder, name="going", kind="study", params={"tune.objective": [objective]}, **about
    )
    with pytest.raises(rltrack.InputError, match="no winner yet"):
        rltrack.plot("going")

    rows = [{"number": 2, "state": "RUNNING", "value": None}]
    for number in (0, 1):
        store_run("trial", [0.0], returns=[number]).rename(folder / f"trial-{number}")
        rows.append({"number": number, "state": "COMPLETE", "value": number})
    write_json(folder / "trials.json", {"trials": rows})
    made = rltrack.plot("going")
    assert list(made.data["source"]) == [f"going (trial {best}, best so far)"]
    assert list(made.data["value"]) == [best]
    assert "no winner yet" in made.notes[0]


def test_whatever_is_left_out_is_named(cli):
    store_run("ours", [0.0])
    write_monitor("tree/good/monitor.csv", [1, "oops", 3])
    write_monitor("tree/empty/monitor.csv", [])
    Path("tree/other").mkdir()
    Path("tree/other/gpu_monitor.csv").write_text("gpu,load\n0,5\n")
    said = cli("plot", "tree", "-o", "a.png").stdout
    assert "monitor.csv:4: r is not a finite number" in said
    assert f"Left out {Path('tree/empty')}: it has no episodes" in said
    assert "gpu_monitor.csv: not a monitor file" in said
    made = rltrack.plot("ours", "tree/good", metric="loss/td")
    assert list(made.data["value"]) == pytest.approx([1, 1 / 2, 1 / 3])
    assert "it has no loss/td to show" in made.notes[-1]


def test_users_text_stays_text(cli):
    write_monitor("=cmd()/monitor.csv", [-1, -2], env="$\\nope$ <b>\x1b[2J")
    cli("plot", "=cmd()", "-o", "a.svg", "--data=a.csv")
    table = pd.read_csv("a.csv")
    assert list(table["source"]) == ["'=cmd()"] * 2
    assert list(table["value"]) == [-1, -2]
    assert ElementTree.parse("a.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["our", "-o", "a.png"], "Did you mean 'ours'"),
        (["0" * 32, "-o", "a.png"], "There is no run"),
        (["ours", "-o", "a.bmp"], ".png"),
        (["ours", "-o", "a.png", "--data=a.txt"], ".csv"),
        (["ours", "-o", "a.png", "--metric=loss/t"], "Did you mean 'loss/td'"),
        (["ours", "-o", "a.png", "--size=800x600"], "inches"),
        (["ours", "-o", "a.png", "--size=wide"], "such as 6.75x2.5"),
        (["ours", "-o", "a.png", "--size=1x1"], "no room"),
    ],
)
def test_bad_input_writes_nothing(cli, arguments, message):
    store_run("ours", [0.0])
    assert message in cli("plot", *arguments, code=2).stderr
    assert not list(Path().glob("a.*"))
