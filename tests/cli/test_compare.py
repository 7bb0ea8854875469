import base64
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import rltrack
from rltrack.media.video import write_video
from rltrack.storage.record import RunRecord
from rltrack.training.checkpoints import Checkpoints
from rltrack.training.state import restore
from support import train
from support.records import store_run, write_monitor

FAST, SLOW = [10.0, 12.0, 14.0, 16.0, 100.0], [1.0, 2.0, 3.0, 4.0, 11.0]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.sources += [(tag, value) for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_estimates_pairs_and_params(cli):
    store_run("fast", FAST, **{"agent.lr": 0.01, "agent.gamma": 0.9})
    store_run("slow", SLOW, **{"agent.lr": 0.001, "agent.gamma": 0.9, "agent.own": 1})
    data = cli("compare", "fast", "slow", "--json").data
    fast, [pair] = data["groups"][0], data["pairs"]
    assert (fast["name"], fast["seeds"], fast["mean"], fast["iqm"]) == ("fast", 5, 30.4, 14)
    assert fast["interval"] == pytest.approx(stats.t.interval(0.95, 4, 30.4, stats.sem(FAST)))
    assert (pair["a"], pair["b"]) == ("fast", "slow")
    assert pair["probability_of_improvement"] == pytest.approx(24 / 25)
    assert pair["interval"][0] < 24 / 25 < pair["interval"][1]
    differences = {"agent.lr": {"fast": 0.01, "slow": 0.001}, "agent.own": {"slow": 1}}
    assert data["params"] == {"CartPole-v1": differences}
    assert data["warnings"] == []
    assert "Student's t" in cli("compare", "fast", "slow").stdout
    assert cli("compare", "fast", "--score=best", "--json").data["groups"][0]["mean"] == 31.4


def test_few_tied_and_failed_seeds_get_warnings(cli):
    store_run("one", [1.0])
    store_run("shaky", [5.0, 5.0, None])
    data = cli("compare", "one", "shaky", "--json").data
    assert [(g["seeds"], g["interval"]) for g in data["groups"]] == [(1, None), (2, [5, 5])]
    warnings = "\n".join(data["warnings"])
    assert "Left out shaky seed 2: it failed. That flatters shaky." in warnings
    assert "Too few seeds in one (1 seed)" in warnings
    assert "Too few seeds in shaky (2 seeds)" in warnings
    assert "All seeds score the same in shaky" in warnings


def test_test_returns_are_never_set_against_training_returns(cli):
    store_run("ours", [500.0])
    write_monitor("theirs/monitor.csv", [0] * 50 + [500] * 100, env=None)
    data = cli("compare", "ours", "theirs", "--json").data
    assert [(g["score"], g["mean"]) for g in data["groups"]] == [("final", 500), ("train", 500)]
    assert [(p["score"], p["difference"]) for p in data["pairs"]] == [("train", -498)]
    warnings = "\n".join(data["warnings"])
    assert "no test episodes in theirs" in warnings
    assert "theirs names no env, so it is taken as CartPole-v1" in warnings
    assert "The budgets differ" in warnings


def test_a_seed_that_is_named_twice_counts_once(cli):
    for seed in range(2):
        write_monitor(f"logs/{seed}/monitor.csv", [seed])
    assert cli("compare", "a=logs", "a=logs/1", "--json").data["groups"][0]["scores"] == [0, 1]


def test_steps_to_solve_is_the_median_of_the_seeds_that_did(cli):
    for seed, failures in enumerate([10, 20, 60, 200]):
        write_monitor(f"logs/{seed}/monitor.csv", [0] * failures + [500] * (200 - failures))
    [group] = cli("compare", "logs", "--json").data["groups"]
    assert (group["solved"], group["steps_to_solve"], group["seconds"]) == (3, 1150, 200)


def test_seeds_that_train_together_share_their_time(cli, no_plots):
    config = {"name": "a", "seeds": "0-1", "engine": "eager", "env.kwargs.pause": 0.005}
    run = train("dqn", "support.envs:Dial", steps=20, **config)
    for steps in (20, 40):
        seeds = RunRecord.read(rltrack.resume(run.name, steps=steps).folder).seeds()
        [group] = cli("compare", "a", "--json").data["groups"]
        whole = np.mean([seed.summary.seconds for seed in seeds])
        assert group["seconds"] == pytest.approx(whole / 2, rel=0.1)


@pytest.mark.slow
def test_a_seed_keeps_its_share_of_the_time_when_it_goes_on_alone(no_plots, workers_skip_plots):
    config = {"name": "a", "seeds": "0-1", "engine": "eager", "env.kwargs.pause": 0.02}
    folder = train("dqn", "support.envs:Dial", steps=20, **config).folder / "seed-0"
    [member, _] = Checkpoints(folder.parent).load(torch.device("cpu"), pytest.fail)["members"]
    shared = restore(None, member["episode_log"]["state"])["seconds"]
    rltrack.resume("a", seeds="0-2", steps=30)
    later = RunRecord.read(folder).summary
    assert later.seconds - later.own_seconds == pytest.approx(shared / 2, rel=0.25)


@pytest.fixture
def two_envs():
    store_run("dqn-c", [400.0, 500.0])
    store_run("ppo-c", [100.0, 200.0], agent="ppo")
    store_run("dqn-a", [-100.0, -200.0], env="Acrobot-v1")
    store_run("ppo-a", [-500.0, -300.0], env="Acrobot-v1", agent="ppo")
    return ["dqn-c", "ppo-c", "dqn-a", "ppo-a"]


def test_over_envs_scores_are_normalized_and_methods_matched(cli, two_envs):
    store_run("sac-c", [300.0], agent="sac")
    data = cli("compare", *two_envs, "sac-c", "--json", "-o", "r.html").data
    dqn, ppo = data["overall"]["groups"]
    assert (dqn["name"], dqn["mean"], ppo["name"], ppo["mean"]) == ("dqn", 0.875, "ppo", 0.1875)
    assert data["overall"]["pairs"][0]["probability_of_improvement"] == 1
    profile = dict(zip(ppo["profile"]["thresholds"], ppo["profile"]["share"], strict=True))
    assert (profile[0], profile[0.3], profile[1]) == (0.5, 0.25, 0)
    assert any("over envs" in line and "sac" in line for line in data["warnings"])
    assert "Normalized scores over 2 envs" in Page("r.html").text


def test_given_scales_and_labels(cli, two_envs):
    labelled = [f"{name[0]}={name}" for name in two_envs]
    scales = ["--normalize=CartPole-v1=0:500", "--normalize=Acrobot-v1=-500:0"]
    groups = cli("compare", *labelled, *scales, "--json").data["overall"]["groups"]
    assert [(g["name"], g["mean"]) for g in groups] == [("d", 0.8), ("p", pytest.approx(0.25))]


def test_variants_of_one_agent_are_told_apart_by_their_params(cli):
    for env in ("CartPole-v1", "Acrobot-v1"):
        for double in (True, False):
            store_run(f"{env}-{double}", [1.0, 2.0], env=env, **{"agent.double": double})
    names = [f"{e}-{d}" for e in ("CartPole-v1", "Acrobot-v1") for d in (True, False)]
    groups = cli("compare", *names, "--json").data["overall"]["groups"]
    assert [g["name"] for g in groups] == ["dqn agent.double=true", "dqn agent.double=false"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dqn-x"], "Did you mean"),
        (["dqn-c", "-o", "r.pdf"], ".html"),
        (["dqn-c", "--normalize=CartPole-v1=1"], "should be like"),
        (["dqn-c", "dqn-a", "--normalize=CartPole-v1=5:1"], "must rise"),
        (["dqn-c", "dqn-a", "--normalize=Cartpole=0:1"], "No source is on"),
    ],
)
def test_bad_input(cli, two_envs, arguments, message):
    assert message in cli("compare", *arguments, code=2).stderr


def test_report_stands_alone_and_shows_the_median_seed(cli):
    folder = store_run("run", [3.0, 1.0, 2.0])
    video = folder / "seed-2/videos/final.mp4"
    write_video(video, [np.zeros((16, 16, 3), np.uint8)] * 2, 10)
    cli("compare", "run", "-o", "out/report.html")
    page = Page("out/report.html")
    assert [tag for tag, _ in page.sources] == ["img", "video"]
    assert all(source.startswith("data:") for _, source in page.sources)
    assert base64.b64decode(page.sources[1][1].partition(",")[2]) == video.read_bytes()


def test_users_text_stays_text(cli):
    markup = "<script>alert(1)</script>[red]\x1b[2J"
    store_run("a", [1.0], note=markup)
    store_run("b", [2.0], note="{{ 7 * 7 }}")
    result = cli("compare", f"{markup}=a", "b", "-o", "r.html")
    assert "</script>[red]" in result.stdout
    assert "\x1b" not in result.stdout
    page = Page("r.html")
    assert "script" not in page.tags
    assert "<script>alert(1)</script>" in page.text
    assert "{{ 7 * 7 }}" in page.text


def test_runs_that_only_mlflow_has(cli, mlflow, home, monkeypatch):
    store_run("far", FAST)
    cli("sync")
    run_id = cli("runs", "far", "--json").data["run_id"]
    expected = cli("compare", run_id, "--json").data["groups"]
    shutil.rmtree(home / "runs")
    assert cli("compare", run_id, "--json").data["groups"] == expected

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.tracking_uri)
    monkeypatch.setenv("RLTRACK_HOME", "elsewhere")
    assert cli("compare", "far", "--json").data["groups"] == expected
    assert list(rltrack.plot("far", metric="loss/td").data["x"]) == [10, 20, 30]
    assert "or at sqlite" in cli("compare", "near", code=2).stderr


def test_in_python_it_gives_frames_and_shows_in_a_notebook():
    store_run("fast", FAST)
    report = rltrack.compare("fast")
    assert list(report.groups["mean"]) == [30.4]
    assert report._repr_html_().startswith('<iframe srcdoc="&lt;!doctype html')
