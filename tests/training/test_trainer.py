"""When callbacks are called, and what they can change."""

import pytest
import torch

import rltrack
from rltrack.engines.compiled import CompiledEngine
from support import train, weights_of
from support.callbacks import Diary
from support.engines import advance, start

pytestmark = pytest.mark.usefixtures("no_plots")

SMALL = {"steps": 100, "agent.hidden": [8], "agent.learning_starts": 20, "agent.batch_size": 8}


def run_with(*names, **config):
    callbacks = [f"support.callbacks:{name}" for name in names]
    return train("dqn", "CartPole-v1", callbacks=callbacks, **SMALL, **config)


def test_each_hook_is_called_at_its_step(monkeypatch):
    monkeypatch.setattr(Diary, "calls", [])
    result = run_with("Diary", **{"eval.every": 60})

    def steps(hook):
        return [step for name, _, step in Diary.calls if name == hook]

    assert (Diary.calls[0], Diary.calls[-1]) == (("start", 0, 0), ("end", 0, 100))
    assert steps("interval") == [40, 80, 100]
    assert steps("evaluation") == [0, 60, 100]
    assert steps("episode") == result.episodes().step.tolist()


def test_only_watching_changes_nothing():
    watched, plain = run_with("Diary"), run_with()
    torch.testing.assert_close(weights_of(watched.folder), weights_of(plain.folder), rtol=0, atol=0)


def test_changed_rewards_reach_the_agent_and_no_score():
    curious, plain = run_with("Curious"), run_with()
    assert (curious.episodes().r == curious.episodes().l).all()
    name = "q.layers.0.weight"
    assert not torch.equal(weights_of(curious.folder)[name], weights_of(plain.folder)[name])


@pytest.mark.slow
def test_a_stopped_seed_is_finished_tested_and_filmed_while_the_other_goes_on():
    result = run_with("StopsSeedOne", seeds="0-1", name="run", **{"video.episodes": 1})
    assert result.runs.status.tolist() == ["FINISHED", "FINISHED"]
    assert result.runs.steps.tolist() == [100, 30]
    assert result.runs.final_return.notna().all()
    assert list((result.folder / "seed-1/videos").glob("final.*"))
    assert "it is enough" in (result.folder / "seed-1/run.log").read_text()
    assert rltrack.resume("run", steps=120).runs.steps.tolist() == [120, 30]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("WidensRewards", r"WidensRewards.batch changed the shape of 'reward' from \(8,\)"),
        ("DropsColumns", "DropsColumns.transitions dropped the column"),
    ],
)
def test_rows_that_no_longer_fit_are_named(name, message):
    with pytest.raises(rltrack.RunFailedError, match=message):
        run_with(name)


def test_members_of_one_graph_keep_their_own_floats(no_compiler):
    def members():
        return [
            start("dqn", False, [0], lr=lr, gamma=gamma) for lr, gamma in [(1e-3, 0.9), (3e-2, 0.5)]
        ]

    apart, together = members(), [member for [member], _ in members()]
    for alone, engine in apart:
        advance(alone, engine, 16)
    engine = CompiledEngine([member.learner for member in together], print)
    advance(together, engine, 16)
    assert engine.name == "compiled"
    assert not torch.allclose(together[0].weights, together[1].weights, atol=1e-2)
    for ([alone], _), member in zip(apart, together, strict=True):
        torch.testing.assert_close(member.weights, alone.weights, rtol=0, atol=1e-3)


def test_values_that_callbacks_log_at_one_step_are_averaged():
    class Twice(rltrack.Callback):
        def on_episode(self, run, episode):
            run.log({"mine": 1, "broken": float("nan")})
            run.log({"mine": 2})

        def on_end(self, run):
            run.log({"last": 7})

    result = train("random", "CartPole-v1", callbacks=[Twice], steps=100)
    values = result.metrics().groupby("key").value.agg(list)
    assert (values["mine"], values["last"]) == ([1.5] * len(result.episodes()), [7])
    assert (result.folder / "run.log").read_text().count("broken of seed 0 is nan") == 1


def test_rewards_that_are_changed_too_late_are_refused():
    class Late(rltrack.Callback):
        def batch(self, rows):
            rows["reward"] -= 1

    with pytest.raises(rltrack.RunFailedError, match="Change them in `transitions`"):
        train("a2c", "CartPole-v1", callbacks=[Late], steps=20)
