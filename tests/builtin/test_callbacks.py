"""The built-in callbacks, in real runs."""

from pathlib import Path

import numpy as np
import pytest
import torch

import rltrack
from rltrack.storage.journal import Journal
from rltrack_builtin.callbacks.early_stop import EarlyStop
from rltrack_builtin.callbacks.rnd import RND
from support import train, weights_of

pytestmark = pytest.mark.usefixtures("no_plots")

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = {"agent.hidden": [8], "agent.learning_starts": 20, "agent.train_freq": 10}
QUICK_RND = {"name": "rnd", "batch_size": 16}


def curve(result, key, seed=0):
    metrics = result.metrics()
    rows = metrics[(metrics.key == key) & (metrics.seed == seed)]
    return dict(zip(rows.step, rows.value, strict=True))


def same_weights(one, other):
    ours, theirs = weights_of(one.folder), weights_of(other.folder)
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


class Stoppable:
    step, reason = 0, None

    def stop(self, reason):
        self.reason = reason


@pytest.mark.parametrize(
    ("options", "scores", "stops_at"),
    [
        ({}, [1] * 20, 10),
        ({"patience": 2}, [1, 0, 2, 2, 1, 9], 4),
        ({"patience": 2, "min_delta": 1}, [1, 1.5, 2, 9], 2),
        ({"patience": 2, "after": 3}, [5, 0, 0, 1, 2, 2, 2], 6),
        ({"threshold": 5}, [1] * 20 + [5, 6], 20),
        ({"threshold": 5, "patience": 1}, [1, 1, 5], 1),
        ({"threshold": 1, "goal": "min", "patience": 2}, [5, 4, 3, 1], 3),
    ],
)
def test_when_early_stop_stops(options, scores, stops_at):
    callback, run = EarlyStop(EarlyStop.Config(**options), None, None), Stoppable()
    callback.on_start(run)
    for run.step, score in enumerate(scores):
        callback.on_evaluation(run, {"eval/return_mean": score})
        if run.reason:
            break
    assert run.reason
    assert run.step == stops_at


def test_early_stop_passes_over_an_evaluation_that_lacks_its_metric():
    callback, run = (
        EarlyStop(EarlyStop.Config(metric="eval/gap", patience=2), None, None),
        Stoppable(),
    )
    callback.on_start(run)
    for run.step, metrics in enumerate([{"eval/gap": 1}, {}, {"eval/gap": 1}, {}]):
        callback.on_evaluation(run, metrics)
    assert (run.reason, callback.waited) == (None, 1)


def test_early_stop_keeps_counting_over_a_resume():
    config = {"steps": 40, "eval.every": 20, "callbacks": [{"name": "early_stop", "patience": 4}]}
    train("dqn", "CartPole-v1", name="first", **config | {"agent.learning_starts": 900})
    result = rltrack.resume("first", steps=900)
    assert result.status == "FINISHED"
    assert max(curve(result, "test/final_return")) == 80


def test_a_run_that_stops_before_its_first_step_can_be_resumed():
    config = {"steps": 40, "eval.every": 20, "callbacks": [{"name": "early_stop", "threshold": 0}]}
    train("dqn", "CartPole-v1", name="first", **config)
    result = rltrack.resume("first", steps=80)
    assert (result.status, list(result.runs.steps)) == ("FINISHED", [0])


def test_early_stop_names_the_metrics_that_there_are():
    with pytest.raises(Exception, match="an evaluation gives only eval/return_mean"):
        train("dqn", "CartPole-v1", steps=5, callbacks=[{"name": "early_stop", "metric": "loss"}])


@pytest.mark.parametrize("shape", [(6,), (3, 20, 13)])
def test_rnd_pays_more_for_what_is_new(shape):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    rnd = RND(RND.Config(batch_size=8), rltrack.Task(shape, "discrete", 2), rng)
    known, new = rng.integers(256, size=(2, 8, *shape), dtype=np.uint8)

    def bonus(obs):
        return rnd.transitions({"next_obs": obs, "reward": np.zeros(8, np.float32)})["reward"]

    for _ in range(300):
        familiar = bonus(known)
    assert bonus(new).min() > 10 * familiar.max() > 0


def test_rnd_changes_what_is_learned_and_not_what_is_logged():
    plain, curious = (
        train("dqn", "CartPole-v1", steps=80, callbacks=callbacks, **SMALL)
        for callbacks in ([], [QUICK_RND])
    )
    assert not same_weights(plain, curious)
    assert curve(curious, "train/episode_return") == curve(curious, "train/episode_length") != {}
    assert min(curve(curious, "rnd/bonus").values()) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "config"),
    [
        ("ppo", "CartPole-v1", {"agent.n_steps": 8, "agent.batch_size": 16, "env.n_envs": 2}),
        (
            "sac",
            "Pendulum-v1",
            {
                **SMALL,
                "buffer": {"name": "prioritized", "anneal_beta": False},
                "env.normalize_obs": 1,
            },
        ),
        ("dqn", f"{EXAMPLES}/catch.py:Catch", {**SMALL, "engine": "compiled"}),
    ],
)
def test_they_resume_exactly(agent, env, config, no_compiler):
    callbacks = [QUICK_RND, {"name": "gradients", "details": 0}]
    whole = train(agent, env, steps=100, callbacks=callbacks, **config | {"noise": "none"})
    train(agent, env, steps=54, callbacks=callbacks, name="halves", **config | {"noise": "none"})
    halves = rltrack.resume("halves", steps=100)
    assert same_weights(whole, halves)
    own = {key for key in whole.metrics().key if key.startswith(("rnd/", "gradients/"))}
    assert len(own) > 2
    assert all(curve(whole, key) == curve(halves, key) for key in own)


@pytest.mark.slow
def test_rnd_opens_a_lock_that_dqn_alone_does_not():
    until_open = {"name": "early_stop", "threshold": 1}
    curious = rltrack.train(EXAMPLES / "lock.yaml", loggers=[], callbacks=["rnd", until_open])
    [(steps, score)] = curve(curious, "test/final_return").items()
    assert score == 1
    plain = rltrack.train(EXAMPLES / "lock.yaml", loggers=[], callbacks=[], steps=steps)
    assert set(curve(plain, "train/episode_return").values()) == {0}


def test_gradients_are_logged_whole_and_in_parts_and_change_nothing():
    callback = {"name": "gradients", "details": 2, "weights": True}
    watched, plain = (
        train("dqn", "CartPole-v1", steps=60, callbacks=callbacks, **SMALL)
        for callbacks in ([callback], [])
    )
    assert same_weights(watched, plain)
    keys = {key for key in watched.metrics().key if key.startswith("gradients/optimizer/")}
    parts = [curve(watched, key)[60] for key in keys]
    assert curve(watched, "gradients/optimizer")[60] == pytest.approx(np.linalg.norm(parts))
    assert min(curve(watched, "gradients/optimizer")) >= SMALL["agent.learning_starts"]
    keys |= {key.replace("gradients/optimizer", "weights") for key in keys}
    histograms = [(one["key"], one["step"]) for one in Journal(watched.folder).media()]
    assert sorted(histograms) == sorted((key, step) for key in keys for step in (30, 60))


@pytest.mark.slow
def test_both_engines_give_the_same_gradients(no_compiler):
    config = {"steps": 60, "seeds": "0-1", **SMALL, "callbacks": ["gradients"]}
    eager, compiled = (
        train("td3", "Pendulum-v1", engine=engine, **config) for engine in ("eager", "compiled")
    )
    assert "runs eagerly" not in (compiled.folder / "run.log").read_text()
    for seed in (0, 1):
        for key in ("gradients/actor_optimizer", "gradients/critic_optimizer"):
            wanted = curve(eager, key, seed)
            assert len(set(wanted.values())) > 1
            assert curve(compiled, key, seed) == pytest.approx(wanted, rel=1e-2)


def test_gradients_reads_what_backward_leaves_and_says_if_there_is_none(caplog):
    config = {"steps": 30, "callbacks": [{"name": "gradients", "details": 0}]}
    result = train(
        "support.plugins:PlainAgent", "CartPole-v1", **config | {"agent.learning_starts": 20}
    )
    assert curve(result, "gradients/grad")[30] > 0
    assert "found none" not in caplog.text
    train("dqn", "CartPole-v1", **config)
    assert "found none" in caplog.text
