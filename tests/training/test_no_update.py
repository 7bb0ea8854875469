"""A run that ends before its first update says so, before it starts and when it has ended."""

import pytest

from support import quick_flags, train

pytestmark = pytest.mark.usefixtures("no_plots")

DIAL = "support.envs:Dial"


@pytest.mark.parametrize(
    ("agent", "config", "key", "last_idle_step"),
    [
        ("ppo", {"agent.n_steps": 6, "env.n_envs": 2}, "agent.n_steps", 10),
        ("dqn", {"agent.learning_starts": 10}, "agent.learning_starts", 9),
        ("dqn", {"agent.learning_starts": 9, "agent.train_freq": 7}, "agent.train_freq", 13),
        (
            "dqn",
            {"agent.learning_starts": 8, "agent.train_freq": 7, "env.n_envs": 3},
            "agent.learning_starts",
            6,
        ),
    ],
)
def test_the_warning_ends_where_updates_begin(agent, config, key, last_idle_step, caplog):
    def updates(steps):
        caplog.clear()
        return train(agent, DIAL, steps=steps, **config, **{"agent.batch_size": 4}).runs.updates[0]

    assert updates(last_idle_step) == 0
    assert f"will make no update, and so learn nothing: with {key} at" in caplog.text
    assert updates(last_idle_step + 1) > 0
    assert "no update" not in caplog.text


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("train ppo Pendulum-v1 --steps 2000", "agent.n_steps at 2,048"),
        ("tune ppo Pendulum-v1 --steps 2000", "the untuned config will make no update"),
        (
            "tune ppo Pendulum-v1 --steps 3000 --space agent.n_steps=choice(64,4096)",
            "a trial with agent.n_steps=4096 will make no update",
        ),
        (
            "train dqn CartPole-v1 --set agent={train_freq:\t9,train_freq_unit:\tepisodes} "
            "--set stop.episodes=5",
            "agent.train_freq is 9 episodes, and the run has at most 5",
        ),
    ],
)
def test_it_comes_before_anything_is_created(line, warning, cli, caplog):
    cli(*line.split(" "), "--set=preset=none", "--dry-run")
    assert caplog.text.count("no update") == 1
    assert warning in caplog.text


def test_the_summary_tells_of_a_seed_that_stopped_too_early_to_learn(cli, caplog):
    result = cli("train", "dqn", DIAL, *quick_flags(engine="eager"), "--set=stop.episodes=2")
    assert "no update" not in caplog.text  # an episode's length cannot be known beforehand
    assert "Seed 0 made no update" in result.stdout
