"""How agents learn from demonstrations, and how a run keeps them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rltrack
from rltrack.analysis.plotting import make_panels
from rltrack.analysis.sources import find_sources
from rltrack.media.figures import draw_panels
from rltrack.storage.home import Home
from rltrack.storage.record import RunRecord
from rltrack.training.plan import Plan
from support import config_of, train, weights_of
from support.comparing import assert_same_run
from support.controllers import Batches, by_turns
from support.manual import ROOT
from support.studies import race, tune

pytestmark = pytest.mark.usefixtures("no_plots")

OURS = "support.controllers"
LEVER = f"{OURS}:Lever"
REPLAY = {"agent.hidden": 8, "agent.learning_starts": 10, "agent.batch_size": 8}
ROLLOUT = {"agent.hidden": 16, "agent.n_steps": 8}
NORMALIZED = {"env.normalize_obs": True, "env.normalize_reward": True}


@pytest.fixture
def batches(monkeypatch):
    monkeypatch.setattr(Batches, "seen", [])
    return Batches.seen


@pytest.mark.parametrize(("config", "n_shown"), [({}, 4), ({"demos.share": 0.25}, 2)])
def test_a_share_of_every_batch_is_demonstrated(batches, config, n_shown):
    config = config | {"buffer.n_step": 2, "agent.gamma": 0.5, "env.reward_scale": 2}
    config |= REPLAY | {"env.kwargs.continuous": True, "callbacks": [Batches]}
    run = train("sac", LEVER, demos=lambda obs: [7.5], steps=20, **config)
    assert len(batches) == 11
    for batch in batches:
        is_shown = batch["action"][:, 0] == 0.5
        assert (is_shown.sum(), len(is_shown)) == (n_shown, 8)
        tick = batch["obs"][is_shown, 0]
        assert batch["reward"][is_shown].tolist() == np.where(tick == 4, 15, 22.5).tolist()
        assert batch["discount"][is_shown].tolist() == np.where(tick >= 3, 0, 0.25).tolist()
    record = RunRecord.read(run.folder)
    assert (record.summary.steps, record.summary.episodes, len(record.episodes())) == (20, 4, 4)
    assert record.metric("demos/return_mean").to_dict() == {0: 37.5}


def cloned_actions(agent, **config):
    given = NORMALIZED | {"agent.n_steps": 8} | config
    run = train(agent, LEVER, demos=by_turns, steps=200, horizon=10_000, **given)
    policy = rltrack.load(run.name, checkpoint="final")
    return [policy(np.float32([tick])) for tick in range(5)]


@pytest.mark.slow
def test_a_clone_outlasts_updates_that_would_undo_it():
    """Nothing is paid, so every advantage is the critic's error."""
    config = {"env.kwargs.level": 0, "agent.batch_size": 8, "agent.n_epochs": 4, "agent.lr": 3e-3}
    assert cloned_actions("ppo", **config) == [1, 2, 3, 1, 2]
    assert cloned_actions("ppo", **config, **{"demos.weight": 0}) != [1, 2, 3, 1, 2]


@pytest.mark.slow
def test_an_agent_with_memory_clones_too():
    config = {"agent.memory": "gru", "agent.hidden": [32, 32], "demos.clone_updates": 200}
    assert cloned_actions("a2c", **config) == [1, 2, 3, 1, 2]


def test_imitation_fades_and_does_not_come_back(batches):
    config = ROLLOUT | {"demos.clone_updates": 0, "callbacks": [f"{OURS}:Batches"]}
    train("a2c", LEVER, demos=f"{OURS}:by_turns", steps=64, name="short", **config)
    rltrack.resume("short", steps=160)
    assert [batch["demo_weight"][0] for batch in batches] == [0.75, 0.5, 0.25, *[0] * 17]


def test_weights_from_init_are_not_cloned_over():
    first = train("a2c", LEVER, steps=8, name="first", **ROLLOUT)
    second = train("a2c", LEVER, steps=1, init="first", demos=by_turns, **ROLLOUT)
    torch.testing.assert_close(weights_of(second.folder), weights_of(first.folder, "best"))


@pytest.mark.parametrize(("agent", "config"), [("dqn", REPLAY), ("a2c", ROLLOUT)])
def test_masks_bind_demonstrations(agent, config, batches):
    demos = {"source": f"{OURS}:lowest_open", "episodes": 4, "clone_updates": 5}
    train(agent, "support.masked:Gates", demos=demos, steps=24, callbacks=[Batches], **config)
    assert batches
    for batch in batches:
        if agent == "dqn":  # which has one action for each combination
            assert (batch["action"][4:] == batch["action_mask"][4:].argmax(1)).all()
        else:
            chosen = batch["demo_action"] + [0, 3]
            assert np.take_along_axis(batch["demo_action_mask"], chosen, 1).all()


RESUMED = {
    "dqn": ("CartPole-v1", "lean", REPLAY | {"buffer": {"name": "prioritized", "n_step": 3}}),
    "a2c": ("CartPole-v1", "lean", ROLLOUT | {"agent.memory": "gru", "env.n_envs": 2}),
    "td3": ("Pendulum-v1", "brake", REPLAY | {"noise": "ou", "env.kwargs.max_episode_steps": 9}),
}


@pytest.mark.slow
@pytest.mark.parametrize("agent", RESUMED)
def test_a_resume_and_a_fork_are_exact_without_the_controller(agent):
    env, function, config = RESUMED[agent]
    controller = Path(shutil.copy(ROOT / "tests/support/controllers.py", "mine.py"))
    demos = {"source": f"./mine.py:{function}", "episodes": 2, "clone_updates": 5}
    config = config | NORMALIZED | {"demos": demos, "horizon": 64}
    whole = train(agent, env, steps=64, **config)
    train(agent, env, steps=32, name="part", **config)
    controller.unlink()
    fork = rltrack.train(fork="part", steps=64)
    for run in (fork, rltrack.resume("part", steps=64)):
        torch.testing.assert_close(weights_of(run.folder), weights_of(whole.folder), rtol=0, atol=0)
    assert_same_run(whole.folder, rltrack.train(like="part", stored_code=True).folder)
    assert list(whole.folder.glob("code/*/mine.py"))


def test_plots_draw_the_demonstrated_return(home):
    train("dqn", LEVER, demos=by_turns, steps=10, name="taught")
    sources, _ = find_sources(["taught"], Home(home))
    [axes] = draw_panels(make_panels(sources)[0]).axes
    assert [9, 9] in [list(line.get_ydata()) for line in axes.lines]
    assert "Demonstrations (9)" in [text.get_text() for text in axes.get_legend().texts]
    assert not make_panels(sources, metric="train/episode_length")[0][0].demos


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "config"), [("dqn", REPLAY), ("a2c", ROLLOUT)])
def test_both_engines_learn_alike(agent, config, no_compiler):
    config = config | NORMALIZED | {"demos": {"source": by_turns, "clone_updates": 20}, "steps": 80}
    eager, compiled = (train(agent, LEVER, engine=one, **config) for one in ("eager", "compiled"))
    assert RunRecord.read(compiled.folder).summary.engine == "compiled"
    torch.testing.assert_close(
        weights_of(compiled.folder), weights_of(eager.folder), atol=1e-4, rtol=0
    )


@pytest.mark.slow
def test_each_trial_has_the_rewards_of_its_own_env():
    space = {"env.kwargs.level": "choice(1, 2)", "demos.share": "uniform(0.2, 0.8)"}
    study = race(
        space, LEVER, demos=by_turns, **{"tune.trials": 4, "tune.tries": [{"env.kwargs.level": 2}]}
    )
    seeds = [seed for child in RunRecord.read(study.folder).children() for seed in child.seeds()]
    shown = {(s.info.params["env.kwargs.level"], *s.metric("demos/return_mean")) for s in seeds}
    assert shown == {(1, 9), (2, 18)}


@pytest.mark.slow
def test_demonstrations_lead_to_a_reward_that_chance_does_not_find():
    tasks = ROOT / "examples/sparse.py"
    config = {"steps": 2000, "preset": "auto", "eval.test_episodes": 10}
    alone = train("ppo", f"{tasks}:Ferry", **config)
    taught = train("ppo", f"{tasks}:Ferry", demos=f"{tasks}:at_half_speed", **config)
    assert alone.score == 0
    assert taught.score > 0.4


def test_demonstrations_that_do_not_fit_in_memory_are_refused(monkeypatch, home):
    config = {"demos": {"source": by_turns, "episodes": 200}, "seeds": "0-9", **ROLLOUT}
    needs = Plan(config_of("a2c", LEVER, **ROLLOUT)).needs
    room = sum(10 * need.size + need.passing for need in needs) + 1000
    monkeypatch.setattr("rltrack.training.memory._memory_of", lambda _: room)
    with pytest.raises(rltrack.InputError, match=r"demonstrations need .* demos.episodes \(200\)"):
        train("a2c", LEVER, name="big", **config)
    assert not Home(home).has("big")


@pytest.mark.slow
@pytest.mark.parametrize("key", ["env.kwargs.level", "agent.lr"])
def test_an_edited_controller_is_warned_of_if_trials_play_it(key, monkeypatch):
    figures = {}
    monkeypatch.setattr(
        "rltrack.tuning.outputs.save_figure", lambda one, path: figures.update({path.stem: one})
    )
    rule = Path(f"rule_{key[:3]}.py")
    rule.write_text("def rule(obs):\n    return 1\n")
    config = {"demos": f"./{rule}:rule", "seeds": 0, "steps": 20, "tune.trials": 1}
    study = tune({key: "uniform(0.1, 1)"}, LEVER, **config)
    [axes] = figures["trials"].axes
    assert "Demonstrations (5)" in [text.get_text() for text in axes.get_legend().texts]
    rule.write_text("def rule(obs):\n    return 2\n")
    rltrack.resume(study.name, trials=2)
    is_warned = f"not exact: {rule} changed" in (study.folder / "run.log").read_text()
    assert is_warned == key.startswith("env.")


@pytest.mark.parametrize(
    ("config", "n_step"),
    [
        ({"demos": f"{OURS}:by_turns"}, 5),
        ({"demos": f"{OURS}:by_turns", "buffer": "her"}, 1),
        ({"demos": None}, 1),
    ],
)
def test_dqn_gets_longer_returns_with_demonstrations(config, n_step):
    assert config_of("dqn", LEVER, preset="auto", **config).buffer.n_step == n_step
