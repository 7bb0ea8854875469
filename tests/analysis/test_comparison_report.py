import re

import pytest

import rltrack
from rltrack.analysis import report
from rltrack.analysis.paper_table import as_markdown
from rltrack.analysis.report import render_page
from rltrack.analysis.tables import env_tables
from rltrack.core.tags import Tag
from rltrack.storage.files import read_json
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from rltrack.storage.record import RECORD
from rltrack.tracking.writer import RunWriter, amend_record
from support.records import store_run


@pytest.fixture
def panels(monkeypatch):
    """Those that a page shows."""
    drawn = []
    monkeypatch.setattr(report, "draw_panels", drawn.extend)
    monkeypatch.setattr(report, "png_of", lambda _: b"")
    return drawn


def test_many_runs_are_ranked_and_set_against_the_best(panels):
    for number in range(10):
        store_run(f"r{number}", [float(number * 3 % 10)], **{"agent.lr": number})
    compared = rltrack.compare("r*")
    assert list(compared.groups["mean"]) == list(range(9, -1, -1))
    assert set(compared.pairs["a"]) == {"r3 (agent.lr=3)"}
    assert list(compared.pairs["difference"]) == list(range(1, 10))
    assert [len(one.rows) for one in env_tables(compared, "CartPole-v1")] == [10, 9, 10]
    assert "Too few seeds in 10 of the 10 rows" in compared.html()
    assert [(one.title, len(one.curves)) for one in panels] == [("Training: the best 8 of 10", 8)]
    assert list(rltrack.compare("r*", score="min:final").groups["mean"]) == list(range(10))


def test_the_table_and_the_plot_agree_on_solving(panels):
    def shown():
        compared = rltrack.compare("run")
        [scores] = env_tables(compared, "CartPole-v1")
        compared.html()
        row = dict(zip(scores.headers, scores.rows[0], strict=True))
        return row["solved in test"], row.get("solved in training"), panels[-1].y_label

    folder = store_run("run", [500.0, 470.0], returns=[10] * 20 + [500] * 20)
    assert shown() == ("1/2", None, "Return (mean of 5 episodes)")
    seed = RunWriter(folder / "seed-0")
    seed.summarize(solved={"episode": 40, "step": 400})
    assert shown() == ("1/2", "1/2", "Return (mean of 100 episodes)")


def test_a_sweep_names_itself_its_cells_and_the_seed_that_warns(panels):
    folder = Home().folder(Home().create("grid", "", Manifest(kind="sweep")))
    about = {"experiment": "", "description": "", "tags": {}, "params": {}}
    RunWriter.open(folder, name="grid", kind="sweep", **about)
    for number in (0, 3):
        cell = store_run("one", [number + 1.0, number + 2.0]).rename(folder / f"cell-{number}")
        tags = dict.fromkeys([Tag.CELL, Tag.METHOD], f"dqn lr={number}")
        amend_record(cell, info=read_json(cell / RECORD)["info"] | {"tags": tags})
    amend_record(cell / "seed-1", summary={"final_return": 5.0, "health": {"a": "it is stuck."}})

    compared = rltrack.compare("grid")
    assert [row[:2] for row in env_tables(compared, "CartPole-v1")[0].rows] == [
        ["0", "dqn lr=0"],
        ["3", "dqn lr=3"],
    ]
    page = compared.html()
    assert "<h1>grid</h1>" in page
    assert "cell 3 (dqn lr=3) has the highest mean, 4.5" in page
    assert "In seed 1 of cell 3 (dqn lr=3), it is stuck. Only 1 of its 2 seeds has" in page


def test_a_mean_that_lacks_failed_seeds_says_so_in_a_papers_table():
    store_run("shaky", [9.0, None])
    store_run("steady", [5.0])
    assert "**9.00** (without 1 failed seed) |" in as_markdown(rltrack.compare("shaky", "steady"))


def test_to_stop_on_solving_is_no_smaller_budget():
    store_run("slow", [1.0], returns=[1] * 10, steps=100)
    seed = store_run("quick", [1.0], steps=100) / "seed-0"
    assert "budgets differ" in str(rltrack.compare("slow", "quick").data["warnings"])
    amend_record(seed, summary={"final_return": 1.0, "stop_reason": "it has solved the env."})
    assert "budgets differ" not in str(rltrack.compare("slow", "quick").data["warnings"])


def test_a_command_in_a_warning_is_code_and_stays_text():
    page = render_page("title", [], ["Try `rltrack <b>` now."])
    assert re.findall("<li>(.*)</li>", page) == ["Try <code>rltrack &lt;b&gt;</code> now."]
