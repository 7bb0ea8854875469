import subprocess
import sys
import time
from datetime import datetime

import pytest

import rltrack
from rltrack.storage.journal import Journal
from support.records import store_run


@pytest.fixture(autouse=True)
def _runs():
    store_run("slow", [1, 3], returns=(1,), **{"agent.lr": 1e-4, "agent.hidden": [64]})
    store_run("fast", [8, None], returns=(1, 2, 3, 4), **{"agent.lr": 0.1, "agent.hidden": [64]})
    store_run("other", [-5], env="Acrobot-v1", agent="ppo", **{"agent.lr": 3e-4})
    store_run("broken", [None], **{"agent.lr": 1.0, "agent.hidden": [64]})
    rltrack.tag("slow", "paper=icml", "keep")


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--env=acrobot"], ["other"]),
        (["--agent=DQN", "--where=agent.lr<1e-2"], ["slow"]),
        (["--where=agent.lr>=3e-4", "--where=score>0"], ["fast"]),
        (["--where=agent!=dqn"], ["other"]),
        (["--where=agent.hidden=64", "--where=loss/td<0.9"], ["fast", "broken"]),
        (["--tag=paper"], ["slow"]),
        (["--tag=paper=neurips"], []),
        (["*s*"], ["slow", "fast"]),
        (["--sort=score"], ["fast", "slow", "other", "broken"]),
        (["--sort=min:score", "--limit=2"], ["other", "slow"]),
        (["--sort=agent.lr"], ["slow", "other", "fast", "broken"]),
        (["--sort=loss/td", "--limit=2"], ["slow", "fast"]),
        (["--limit=1"], ["broken"]),
    ],
)
def test_runs_are_chosen_and_ordered(cli, flags, names):
    assert [run["name"] for run in cli("runs", *flags, "--json").data["runs"]] == names


def test_the_list_shows_scores_tags_and_the_params_that_vary(cli):
    [slow] = [line for line in cli("runs").stdout.splitlines() if line.startswith("slow")]
    assert slow.split()[7] == "2"
    assert slow.endswith("paper=icml, keep   agent.lr=0.0001")
    assert "agent.hidden: [64]" in cli("runs", "slow").stdout


def test_the_frame_has_a_column_for_each_param():
    frame = rltrack.runs(agent="dqn", sort="loss/td")
    assert frame["agent.lr"].tolist() == [1e-4, 0.1, 1.0]
    assert frame["sort_value"].tolist() == pytest.approx([1.5, 0.75, 1 / 3])
    assert frame["tags"][0] == ["paper=icml", "keep"]
    assert rltrack.get("fast").score == frame["score"][1] == 8
    assert rltrack.runs(tag="none").empty


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--where=agent.lrr<1", "Did you mean 'agent.lr'?"),
        ("--where=agent.lr", "should be like"),
        ("--where=agent.lr<low", "needs a number"),
        ("--where=start_time>2026-02-30", "needs a date"),
        ("--sort=scor", "Did you mean 'score'?"),
    ],
)
def test_a_bad_query_is_explained(cli, flag, message):
    assert message in cli("runs", flag, code=2).stderr


def test_a_retracted_point_is_not_the_last(home):
    journal = Journal(home / "runs/fast/seed-0")
    journal.append({"event": "retract", "steps": {"loss/td": 30}})
    assert journal.last("loss/td") == 0.5


def test_a_listing_waits_for_no_large_library():
    store_run("listed", [1])
    code = "import sys; from rltrack.cli.main import main; main(['runs'], standalone_mode=False)"
    command = [sys.executable, "-c", f"{code}; print(*sys.modules)"]
    words = set(subprocess.check_output(command, text=True).split())
    assert "listed" in words
    assert not words & {"pandas", "scipy", "torch", "mlflow", "matplotlib"}


def test_a_glob_passes_over_runs_that_lack_the_part(cli):
    store_run("lone", [1])
    store_run("pair", [1, 2])
    assert len(cli("runs", "[lp]*/seed-1", "--json").data["runs"]) == 1


@pytest.mark.parametrize(
    ("condition", "is_found"),
    [
        ("start_time=2025-12-31", True),
        ("start_time>=2025-12-31", True),
        ("start_time<=2025-12-31", True),
        ("start_time>2025-12-31", False),
        ("start_time!=2025-12-31", False),
        ("started=2025-12", True),
        ("started<2025", False),
        ("started>'2025-12-31 09:29'", True),
        ("started>2025-12-31T09:30", False),
        ("started<2026-01-02T00:00+02:00", True),
        ("started=today", False),
        ("start_time>1700000000", True),
        ("env.kwargs.since<2020-03", True),
    ],
)
def test_a_date_stands_for_all_of_its_time(monkeypatch, condition, is_found):
    with monkeypatch.context() as earlier:
        earlier.setattr(time, "time", datetime(2025, 12, 31, 9, 30, 5).timestamp)
        store_run("old", [], **{"env.kwargs.since": "2020-02-29"})
    assert ("old" in rltrack.runs(where=condition)["name"].tolist()) == is_found
