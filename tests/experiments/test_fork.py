import pytest

import rltrack
from support import train, weights_of
from support.folders import unchanged

pytestmark = pytest.mark.usefixtures("no_plots")

SMALL = {"name": "a", "steps": 40, "engine": "eager", "agent.hidden": 4, "agent.batch_size": 4}
DQN = SMALL | {"agent.learning_starts": 10}


def same_weights(a, b):
    ours, theirs = weights_of(a), weights_of(b)
    return all(ours[key].equal(theirs[key]) for key in ours)


@pytest.mark.parametrize(
    ("agent", "config"), [("dqn", DQN), ("ppo", SMALL | {"agent.n_steps": 16})]
)
def test_with_no_change_it_equals_a_resume(cli, agent, config):
    source = train(agent, "CartPole-v1", seeds="0-1", **config)
    with unchanged(source.folder):
        cli("train", "--fork=a", "--steps=80", "--name=b")
    fork, resumed = rltrack.get("b"), rltrack.resume("a", steps=80)
    assert same_weights(fork.folder / "seed-1", resumed.folder / "seed-1")
    assert fork.episodes().drop(columns="t").equals(resumed.episodes().drop(columns="t"))
    ours, theirs = (
        one.metrics()
        .drop(columns="time")
        .query("not key.str.match('time/|system/')")
        .sort_values(["seed", "key", "step"])
        for one in (fork, resumed)
    )
    assert ours.to_numpy().tolist() == theirs.to_numpy().tolist()


def test_a_changed_rate_takes_effect():
    source = train("dqn", "CartPole-v1", **DQN)
    start = weights_of(source.folder)

    def distance(**changes):
        weights = weights_of(rltrack.train(fork="a", steps=41, **changes).folder)
        return sum(
            (weights[key] - start[key]).abs().sum().item() for key in start if "target" not in key
        )

    rate = source.as_json()["params"]["agent.lr"]
    assert distance(agent={"lr": 10 * rate}) == pytest.approx(10 * distance(), rel=0.01)


def test_a_callback_can_be_added_and_the_noise_changed():
    train("dqn", "CartPole-v1", callbacks=["early_stop"], **DQN)
    fork = rltrack.train(fork="a", steps=60, callbacks=["early_stop", "rnd"], noise={"end": 0.5})
    assert fork.runs["steps"][0] == 60
    assert fork.metrics().query("key == 'noise/epsilon'")["value"].iloc[-1] == 0.5


def test_what_the_state_cannot_take_is_refused_by_name(cli, home):
    train("dqn", "CartPole-v1", **DQN)
    for key, value in [
        ("agent.hidden", 8),
        ("buffer.capacity", 77),
        ("agent.gamma", 0.5),
        ("env.n_envs", 2),
        ("env.id", "Acrobot-v1"),
        ("seeds", 3),
        ("noise.name", "none"),
        ("env.normalize_obs", "true"),
        ("buffer.name", "prioritized"),
    ]:
        with unchanged(home):
            flags = [f"--set={key}={value}", "--set=agent.lr=0.1", "--steps=80"]
            message = cli("train", "--fork=a", *flags, code=2).stderr
        assert f"  {key}: " in message
        assert "agent.lr" not in message
    assert "already made 40" in cli("train", "--fork=a", code=2).stderr
