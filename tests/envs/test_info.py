import numpy as np
import pytest

import rltrack
from rltrack.envs.adapters.base import InfoTally, mean_metrics
from rltrack.storage.journal import Journal
from support import quick_flags, train
from support.probe_envs import Counter, collect, env_config


class Courier(Counter):
    """Four steps. It arrives in its third episode, and only then speaks of success."""

    played = 0

    def __init__(self):
        super().__init__(length=(4, 5))

    def step(self, action):
        *outcome, _ = super().step(action)
        t = int(self.count[0])
        info = {"Fuel": t, "gap": 4.0 - t, "t": t, "episode_length": -1, "road": "A1"}
        self.played += t == 4
        return *outcome, info | ({"is_success": True} if (t, self.played) == (4, 3) else {})


class Arrives(Counter):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"is_success": self.count[0] == 4, "cost": self.count[0]}


def tally(infos, **rules):
    running = InfoTally(rules)
    for info in infos:
        running.add(info)
    return running.metrics()


@pytest.mark.parametrize(
    ("rule", "value"), [("sum", 9), ("mean", 3), ("last", 2), ("max", 6), ("min", 1)]
)
def test_each_rule(rule, value):
    assert tally([{"x": 1}, {"x": 6}, {}, {"x": np.nan}, {"x": 2}], x=rule) == {"x": value}


def test_flags_keep_their_last_value_and_numbers_their_mean():
    infos = [
        {"is_success": np.float32(n), "hit": np.bool_(n), "n": np.array([n]), "skip": n}
        | {"text": "a", "mask": np.ones(3), "inner": {"a": 1}, "none": None}
        for n in (0, 0, 0, 1)
    ]
    assert tally(infos, skip="ignore") == {"is_success": 1, "hit": 1, "n": 0.25}


def test_only_success_counts_as_zero_where_it_is_missing():
    assert mean_metrics([{"is_success": 1, "cost": 4}, {}]) == {"is_success": 0.5, "cost": 4}


def test_agents_are_averaged():
    _, [episode] = collect(env_config("Relay", info={"age": "last"}), 4)
    assert episode.metrics == {"age": (2 + 4 + 3) / 3}


def test_info_reaches_the_metrics_and_the_monitor_file():
    config = {"steps": 16, "env.info.Fuel": "sum", "env.info.gap": "max"}
    run = train("a2c", f"{__file__}:Courier", **config)
    points = run.metrics().groupby("key").value.apply(list)
    assert points["train/Fuel"] == [10] * 4
    assert points["eval/gap"] == points["test/gap"] == [3]
    assert points["train/episode_length"] == [4] * 4
    assert points["train/info_episode_length"] == [-1] * 4
    assert points["train/rolling_success"] == [1, 0.5]
    episodes = run.episodes()
    assert episodes.is_success.fillna(-1).tolist() == [-1, -1, 1, 0]
    assert episodes.info_t.tolist() == [2.5] * 4
    assert "road" not in episodes


def test_the_success_rate_is_in_the_summary_eval_and_compare(cli):
    flags = quick_flags(steps=20, **{"eval.test_episodes": 8})
    summary = cli("train", "a2c", f"{__file__}:Arrives", "--name=a", *flags).stdout
    assert "success_rate" in summary
    evaluation = rltrack.evaluate("a", "final")
    rate = (evaluation.episodes.length == 4).mean()
    assert 0 < rate < 1
    assert evaluation.data["metrics"]["is_success"] == rate
    assert cli("compare", "a", "--json").data["groups"][0]["success_rate"] == rate
    assert "success rate" in cli("compare", "a").stdout


def test_metrics_survive_a_resume_in_mid_episode(assert_resumes_exactly):
    assert_resumes_exactly("ppo", f"{__file__}:Arrives")


@pytest.mark.slow
def test_metrics_leave_a_subprocess():
    _, episodes = collect(env_config("Chatty", subprocesses=True, info={"count": "max"}), 12)
    assert [one.metrics for one in episodes] == [{"count": one.length} for one in episodes]


def test_the_interval_of_a_success_rate_stays_between_0_and_1(cli):
    flags = quick_flags(steps=4, seeds="0-2", **{"eval.test_episodes": 2})
    summary = cli("train", "random", f"{__file__}:Arrives", *flags).stdout
    assert "(95% interval 0 to 1)" in summary.partition("Mean success_rate")[2]


def test_a_group_has_its_seeds_rolling_success():
    run = train("a2c", f"{__file__}:Courier", steps=16, seeds="0-1", engine="eager")
    points = run.metrics().query("key == 'train/rolling_success' and step == 16")
    assert Journal(run.folder).last("train/rolling_success") == points.value.mean() > 0
