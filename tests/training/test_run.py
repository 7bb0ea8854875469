import random

import numpy as np
import pytest
import torch

import rltrack
from rltrack.training import trainer
from support import train, weights_of
from support.comparing import assert_same_run

pytestmark = pytest.mark.usefixtures("no_plots")

SMALL = {"agent.hidden": [8], "agent.learning_starts": 20, "agent.batch_size": 8, "steps": 100}
DIAL = "support.envs:Dial"


def small(env="CartPole-v1", agent="dqn", **config):
    return train(agent, env, **(SMALL | config))


def metric(result, key):
    return result.metrics().query("key == @key").set_index("step").value


def test_a_seed_repeats_and_another_differs():
    first, again, other = small(), small(), small(seeds=1)
    assert_same_run(first.folder, again.folder)
    assert not first.episodes().r.equals(other.episodes().r)


@pytest.mark.parametrize("agent", ["dqn", "support.plugins:PlainAgent"])
def test_neither_evaluation_nor_other_seeds_change_training(agent):
    config = {key: value for key, value in SMALL.items() if key != "agent.hidden"}
    alone = train(agent, "CartPole-v1", seeds=1, **config)
    busy = train(agent, "CartPole-v1", seeds="0-1", **config, **{"eval.every": 30})
    torch.testing.assert_close(
        weights_of(busy.folder / "seed-1"), weights_of(alone.folder), rtol=0, atol=0
    )


def test_a_run_begins_and_ends_with_an_evaluation_and_keeps_the_best():
    result = small(**{"eval.every": 40})
    scores = metric(result, "eval/return_mean")
    assert scores.index.tolist() == [0, 40, 80, 100]
    assert scores[torch.load(result.folder / "checkpoints/best.pt")["step"]] == scores.max()
    assert metric(small(), "eval/return_mean").index.tolist() == [100]


def test_it_stops_when_the_window_is_full_and_reaches_the_threshold():
    [seed] = small(DIAL, stop={"solved": True, "window": 3, "threshold": 5}).as_json()["runs"]
    assert (seed["solved"], seed["steps"], seed["final_return"]) == (
        {"episode": 3, "step": 15},
        15,
        5,
    )
    [seed] = small(DIAL, stop={"solved": True, "window": 3, "threshold": 5.1}).as_json()["runs"]
    assert (seed["solved"], seed["steps"]) == (None, 100)
    with pytest.raises(rltrack.InputError, match=r"Set stop\.threshold"):
        small(DIAL, stop={"solved": True})


@pytest.mark.parametrize("last_episode", [False, True])
def test_solved_can_ask_for_the_last_episode_too(last_episode):
    stop = {"window": 4, "threshold": 20, "last_episode": last_episode}
    result = small(steps=600, seeds="0-3", stop=stop, **{"agent.learning_starts": 600})
    for run in result.as_json()["runs"]:
        returns = result.episodes().query(f"seed == {run['seed']}").r.reset_index(drop=True)
        solves = (returns.rolling(4).mean() >= 20) & ((returns >= 20) | (not last_episode))
        assert run["solved"]["episode"] == solves.idxmax() + 1


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_each_seed_has_its_own_episode_budget(engine, no_compiler):
    result = small(steps=1000, seeds="0-2", engine=engine, stop={"episodes": 3})
    assert result.runs.episodes.tolist() == [3, 3, 3]
    assert result.runs.steps.tolist() == result.episodes().groupby("seed").l.sum().tolist()
    assert result.runs.steps.nunique() > 1


@pytest.mark.parametrize(
    ("shaping", "value"), [({"clip_reward": True}, 1), ({"reward_scale": 0.5}, 2)]
)
def test_shaping_changes_what_is_learned_but_not_what_is_logged(shaping, value):
    env = {f"env.{key}": item for key, item in (shaping | {"kwargs.level": 4}).items()}
    result = small(DIAL, steps=300, **env, **{"agent.gamma": 0, "agent.lr": 0.05})
    assert metric(result, "value/q").iloc[-1] == pytest.approx(value, abs=0.1)
    assert set(result.episodes().r) == {20}


def test_a_run_can_start_from_anothers_weights():
    normalized = {"env.normalize_obs": True}
    source = small(name="source", seeds="0-1", **normalized)
    copy = small(init="source", seeds=1, steps=10, **normalized)
    torch.testing.assert_close(
        weights_of(copy.folder), weights_of(source.folder / "seed-1", "best")
    )
    assert torch.load(copy.folder / "checkpoints/final.pt")["moments"]["obs"]["count"] > 109
    with pytest.raises(rltrack.InputError, match=r"do not fit: q.layers.0.weight is \(8, 4\)"):
        small(init="source", **{"agent.hidden": [9]})
    with pytest.raises(rltrack.InputError, match="normalize_obs"):
        small(init="source")


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize(("agent", "env"), [("dqn", "CartPole-v1"), ("ddpg", "Pendulum-v1")])
def test_a_seed_that_diverges_fails_at_that_step_and_alone(
    agent, env, engine, monkeypatch, no_compiler
):
    advance = trainer.advance

    def poison(members, *rest):
        if members[1].step == 42:
            [*_, last] = members[1].agent.parameters()
            last.detach().fill_(torch.inf)
        return advance(members, *rest)

    monkeypatch.setattr(trainer, "advance", poison)
    result = small(env, agent, seeds="0-1", engine=engine)
    assert (result.status, result.runs.status.tolist()) == ("FAILED", ["FINISHED", "FAILED"])
    assert "Diverged at step 43" in result.runs.error[1]
    assert result.runs.steps[0] == 100


def test_an_envs_error_fails_the_run_with_its_traceback(cli):
    with pytest.raises(rltrack.RunFailedError, match=r"the motor is on fire .*envs.py, line"):
        small(DIAL, name="fire", **{"env.kwargs.fault": "raise"})
    [seed] = cli("runs", "fire", "--json").data["runs"]
    assert seed["status"] == "FAILED"
    assert seed["error"].startswith("Traceback")


def test_a_metric_holds_a_bounded_number_of_points(monkeypatch):
    monkeypatch.setattr("rltrack.tracking.episodes.MOST_POINTS", 10)
    result = small(DIAL, steps=500, **{"agent.learning_starts": 500})
    assert len(metric(result, "train/episode_return")) == 10
    assert len(result.episodes()) == 100


def test_a_run_leaves_the_callers_generators_alone():
    def draws(between):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(123)
        between()
        return random.random(), np.random.random(), torch.rand(())

    small(name="source")
    assert draws(lambda: small(init="source")) == draws(lambda: None)


def test_a_modules_extra_state_travels_with_its_weights():
    def updates(**config):
        result = train("support.plugins:HasExtraState", DIAL, **schedule, **config)
        return weights_of(result.folder)["_extra_state"]["n_updates"]

    schedule = {"steps": 30, "agent.learning_starts": 21}
    assert (updates(name="source"), updates(init="source")) == (10, 20)
