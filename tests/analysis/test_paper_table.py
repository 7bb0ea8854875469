import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import rltrack
from support.records import store_run, write_monitor

AWKWARD = r"[a_b] & 100% $x$ #1 {\input} ~^<|> -- é γλΩ 中"


@pytest.fixture(autouse=True)
def _runs():
    store_run("r1", [100.0, 200.0, 300.0], **{"agent.lr": 0.1})
    store_run("r2", [-1.5, -2.5], env="Acrobot-v1", **{"agent.lr": 0.1})
    store_run("r3", [500.0], agent="ppo")


def test_markdown_has_agents_by_envs(cli):
    cli("compare", "r*", "-o", "table.md")
    assert Path("table.md").read_text("utf-8").splitlines()[:4] == [
        "| Method | CartPole-v1 | Acrobot-v1 |",
        "| :-- | --: | --: |",
        "| dqn | 200.0 [-48.4, 448.4] | **-2.00** [-8.35, 4.35] |",
        "| ppo | **500.0** | – |",
    ]


@pytest.mark.parametrize(
    ("score", "best", "word"),
    [
        ("final", "500.0", "highest"),
        ("min:final", "200.0", "lowest"),
        ("loss/td", "0.33", "lowest"),
        ("max:loss/td", "1.33", "highest"),
    ],
)
def test_the_best_follows_the_direction_of_the_score(score, best, word):
    rltrack.compare("r1", "r3", score=score, output="table.tex")
    table = Path("table.tex").read_text("utf-8")
    assert re.findall(r"\\mathbf\{(.*?)\}", table) == [best]
    assert f"The {word} mean of each column is bold." in table


def test_csv_has_the_numbers_of_any_metric(cli):
    cli("compare", "+x=r1", "r3", "--score=loss/td", "-o", "table.csv")
    table = pd.read_csv("table.csv")
    assert table["method"].tolist() == ["'+x", "r3"]
    assert table["mean"].tolist() == pytest.approx([4 / 3, 1 / 3])
    assert "Did you mean 'loss/td'?" in cli("compare", "r1", "--score=loss/tdd", code=2).stderr


def test_a_source_without_tests_is_marked_and_changes_no_other(cli):
    write_monitor("old/monitor.csv", [7])
    cli("compare", "r1", "a|b=old", "-o", "table.md")
    *_, ours, theirs, _, caption = Path("table.md").read_text("utf-8").splitlines()
    assert (ours, theirs) == ("| r1 | **200.0** [-48.4, 448.4] |", r"| a\|b | 7.0† |")
    assert "† has no test episodes" in caption


def test_globs_and_parts_are_labelled_by_what_differs():
    store_run("r4", [1.0], **{"agent.lr": 0.2})
    assert rltrack.compare("r[134]").groups["name"].tolist() == [
        "r1 (dqn, agent.lr=0.1)",
        "r3 (ppo)",
        "r4 (dqn, agent.lr=0.2)",
    ]
    assert rltrack.compare("r1/seed-1", "x=r1/seed-[02]").groups["scores"].tolist() == [
        [200],
        [100, 300],
    ]
    with pytest.raises(rltrack.InputError, match="has no part"):
        rltrack.compare("r1/../r2")


def test_a_copy_is_pooled_once(home):
    shutil.copytree(home / "runs/r1", home / "runs/copy")
    report = rltrack.compare("x=r1", "x=copy", "x=r1/seed-0")
    assert report.groups["scores"][0] == [100, 200, 300]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_the_latex_compiles(cli):
    write_monitor("old/monitor.csv", [7])
    cli("compare", f"{AWKWARD}=r1", f"{AWKWARD}=r2", "r3", "*star=old", "-o", "table.tex")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout
    assert r"$200.0$ {\scriptsize $[-48.4, 448.4]$}" in Path("table.tex").read_text("utf-8")
