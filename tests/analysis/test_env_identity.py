"""`compare` and `plot` set like against like, and say where runs differ."""

import gymnasium
import pytest
from gymnasium.envs.registration import EnvSpec

import rltrack
from support import train
from support.envs import Dial
from support.records import store_run, write_monitor

LIMIT = {"name": "TimeLimit", "max_episode_steps": 3}


def scores(report):
    return {(group["name"], group["env"]): group["scores"] for group in report.data["groups"]}


def test_runs_whose_kwargs_differ_are_not_seeds_of_one_env(no_plots):
    for name, level in [("easy", 4), ("hard", 1), ("hard too", 1.0)]:
        kwargs = {"env.kwargs": {"level": level, "pause": 0}}
        train("dqn", "support.envs:Dial", name=name, steps=10, **kwargs)
    sources = ["x=easy", "x=hard", "x=hard too"]
    report = rltrack.compare(*sources)
    assert scores(report) == {("x", "Dial (level=4)"): [20], ("x", "Dial (level=1)"): [5, 5]}
    assert "Dial was set up in 2 ways" in report.data["warnings"][0]
    plot = rltrack.plot(*sources)
    assert [axes.get_title() for axes in plot.figure.axes] == ["Dial (level=4)", "Dial (level=1)"]
    assert [set(curve) for _, curve in plot.data.groupby("source").value] == [{5}, {20}]
    assert list(rltrack.compare("easy").envs) == ["Dial"]


@pytest.mark.parametrize(
    ("first", "second", "envs"),
    [
        ({}, {"env.kwargs.g": None}, ["E", "E (g=None)"]),
        ({"env.kwargs.g": 1}, {"env.kwargs.g": "1"}, ["E (g=1)", "E (g='1')"]),
        ({"env.kwargs.g": 1.0}, {"env.kwargs.g": 1.0001}, ["E (g=1.0)", "E (g=1.0001)"]),
        ({"env.wrappers": []}, {"env.wrappers": [{"name": "Clip"}]}, ["E", "E (wrappers=Clip)"]),
        (
            {"env.wrappers": [LIMIT]},
            {"env.wrappers": [LIMIT | {"max_episode_steps": 9}]},
            ["E (TimeLimit.max_episode_steps=3)", "E (TimeLimit.max_episode_steps=9)"],
        ),
        (
            {"env.wrappers": [{"name": "A"}, {"name": "B"}]},
            {"env.wrappers": [{"name": "B"}, {"name": "A"}]},
            ["E (wrappers=A+B)", "E (wrappers=B+A)"],
        ),
        *(
            ({"env.wrappers": [{"name": first}]}, {"env.wrappers": [{"name": second}]}, envs)
            for first, second, envs in [
                ("/a/old.py:W", "/a/new.py:W", ["E (W.from=old)", "E (W.from=new)"]),
                ("python@1a:W", "python@2b:W", ["E (W.from=python@1a)", "E (W.from=python@2b)"]),
                ("/a/old.py:V", "/a/new.py:W", ["E (wrappers=V)", "E (wrappers=W)"]),
                ("/here/mine.py:W", "mine:W", ["E"]),
                ("gymnasium.wrappers.common:TimeLimit", "TimeLimit", ["E"]),
            ]
        ),
        ({"env.id": "/a/old.py:E"}, {"env.id": "/a/new.py:E"}, ["E (from=old)", "E (from=new)"]),
        ({"env.id": "/here/maze.py:E"}, {"env.id": "/there/maze.py:E"}, ["E"]),
        ({"env.reward_scale": 1}, {"env.reward_scale": 9, "env.kwargs": {}}, ["E"]),
    ],
)
def test_what_counts_as_one_env(first, second, envs):
    store_run("a", [1.0], env="E", **first)
    store_run("b", [2.0], env="E", **second)
    assert list(rltrack.compare("x=a", "x=b").envs) == envs


def test_pooling_runs_of_different_methods_is_pointed_out():
    store_run("a", [1.0], **{"agent.lr": 0.1, "seeds": [0]})
    store_run("b", [2.0], **{"agent.lr": 0.2, "seeds": [1]})
    warnings = rltrack.compare("x=a", "x=b").data["warnings"]
    assert "x pools runs on CartPole-v1 that differ in agent.lr." in warnings


def test_monitor_files_join_an_env_only_if_there_is_just_one():
    store_run("short", [1.0], **{"env.wrappers": [LIMIT], "agent.lr": 0.1})
    store_run("other", [1.0], **{"env.kwargs.g": 2})
    write_monitor("old/monitor.csv", [1])
    data = rltrack.compare("short", "old").data
    assert data["params"] == {"CartPole-v1": {}}
    assert "old does not say how CartPole-v1 was set up" in data["warnings"][0]
    assert len(rltrack.compare("short", "other", "old").envs) == 3


def test_a_tracked_envs_kwargs_count_too():
    for name, kwargs in [("earth", {}), ("moon", {"g": 1.6})]:
        pendulum = gymnasium.make("Pendulum-v1", max_episode_steps=1, **kwargs)
        with rltrack.track(pendulum, name, loggers=[]) as env:
            env.reset(seed=0)
            env.step(env.action_space.sample())
    assert list(rltrack.compare("x=earth", "x=moon").envs) == ["Pendulum-v1", "Pendulum-v1 (g=1.6)"]


def test_a_tracked_envs_secret_kwarg_is_not_logged(home):
    spec = EnvSpec("Remote-v0", lambda api_key, level: Dial(level))
    rltrack.track(gymnasium.make(spec, api_key="hunter2hunter2", level=3), loggers=[]).close()
    [record] = home.glob("runs/*/record.json")
    assert '"env.kwargs.level": 3' in record.read_text()
    assert "hunter2" not in record.read_text()


def test_a_param_that_only_one_run_sets_is_a_difference(cli):
    store_run("plain", [1.0], **{"buffer.name": "uniform"})
    store_run("fancy", [2.0], **{"buffer.alpha": 0.7, "buffer.name": "prioritized"})
    rows = [line.split() for line in cli("compare", "plain", "fancy").stdout.splitlines()]
    assert [row for row in rows if row and row[0].startswith("buffer.")] == [
        ["buffer.name", "uniform", "prioritized"],
        ["buffer.alpha", "-", "0.7"],
    ]


def test_an_env_where_all_seeds_tie_has_no_scale_until_one_is_given():
    for agent, score in [("dqn", 500.0), ("ppo", 100.0)]:
        store_run(f"{agent}-0", [score] * 2, agent=agent, **{"env.kwargs.wind": 0})
        store_run(f"{agent}-9", [10.0] * 2, agent=agent, **{"env.kwargs.wind": 9})
    names, calm, windy = ["dqn-0", "ppo-0", "dqn-9", "ppo-9"], "(wind=0)", "(wind=9)"

    def means(**options):
        overall = rltrack.compare(*names, **options).data["overall"]
        return [group["mean"] for group in overall["groups"]]

    data = rltrack.compare(*names).data
    assert means() == [1, 0]
    assert [scale["env"] for scale in data["overall"]["normalization"]] == [f"CartPole-v1 {calm}"]
    assert data["overall"]["pairs"][0]["probability_of_improvement"] == 0.75
    assert any(f"Left CartPole-v1 {windy} out" in warning for warning in data["warnings"])
    assert means(normalize={f"CartPole-v1 {windy}": (0, 100)}) == pytest.approx([0.55, 0.05])
    assert means(normalize={"CartPole-v1": (0, 500)}) == pytest.approx([0.51, 0.11])
    assert rltrack.compare("dqn-0", "dqn-9").data["overall"] is None


def test_a_kwarg_that_is_left_out_is_the_same_as_its_default(no_plots):
    for name, kwargs in [("a", {}), ("b", {"level": 1, "pause": 0}), ("c", {"level": 4})]:
        train("random", "support.envs:Dial", name=name, steps=10, **{"env.kwargs": kwargs})
    assert list(rltrack.compare("a", "b").envs) == ["Dial"]
    assert list(rltrack.compare("a", "b", "c").envs) == ["Dial (level=1)", "Dial (level=4)"]
