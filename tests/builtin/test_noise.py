import numpy as np
import pytest

from rltrack import Task
from rltrack_builtin.noise.additive import Normal, OrnsteinUhlenbeck
from rltrack_builtin.noise.epsilon import EpsilonGreedy

MANY = 20_000


def make(kind, n_streams=1, size=1, **options):
    task = Task((1,), kind.actions[0], size, n_streams=n_streams, horizon=1000)
    return kind(kind.Config(**options), task, np.random.default_rng(0))


def test_epsilon_falls_linearly_over_a_fifth_of_the_run_or_as_told():
    steps = (0, 100, 200, 900)
    default, slow = make(EpsilonGreedy, end=0.2), make(EpsilonGreedy, end=0.2, decay_steps=400)
    assert [default.epsilon(step) for step in steps] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert [slow.epsilon(step) for step in steps] == pytest.approx([1, 0.8, 0.6, 0.2])


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"episode_decay": 0.5}, [0.5, 0.25, 0.2, 0.2]),
        ({"episode_decay": 0.5, "delay_decay": True}, [1, 1, 0.5, 0.25]),
        ({"decay_steps": 80, "delay_decay": True}, [1, 1, 0.99, 0.89]),
    ],
)
def test_decay_by_episode_and_after_the_first_positive_return(options, wanted):
    noise, seen = make(EpsilonGreedy, end=0.2, **options), []
    for episode, episode_return in enumerate([-1, 0, 3, -1], start=1):
        noise.apply(np.array([0]), 10 * episode - 1)
        noise.end_episode(episode_return)
        seen.append(noise.metrics(10 * episode)["noise/epsilon"])
    assert seen == pytest.approx(wanted)


def test_epsilon_greedy_picks_among_all_actions():
    result = make(EpsilonGreedy, MANY, 4, start=0.4).apply(np.full(MANY, 2), 0)
    assert np.bincount(result["action"]) / MANY == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.01)
    assert result["epsilon"] == pytest.approx(0.4)


def test_epsilon_scales_additive_noise_or_is_its_probability():
    options, zeros = {"sigma": 0.2, "start": 0.5, "end": 0.5}, np.zeros((MANY, 2))
    scaled = make(Normal, MANY, 2, **options).apply(zeros, 0)["action"]
    assert scaled.std() == pytest.approx(0.1, rel=0.02)
    gated = make(Normal, MANY, 2, epsilon_mode="probability", **options).apply(zeros, 0)["action"]
    assert (gated == 0).all(1).mean() == pytest.approx(0.5, abs=0.01)
    assert gated[gated != 0].std() == pytest.approx(0.2, rel=0.02)


@pytest.mark.parametrize("dt", [1, 0.1])
def test_ou_has_the_variance_and_correlation_of_its_ar1_process(dt):
    noise, zeros = make(OrnsteinUhlenbeck, 5000, dt=dt), np.zeros((5000, 1))
    *_, before, after = (noise.apply(zeros, 0)["action"][:, 0] for _ in range(300))
    keep = 1 - 0.15 * dt
    assert after.var() == pytest.approx(0.2**2 * dt / (1 - keep**2), rel=0.06)
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(keep, abs=0.01)


def test_ou_is_zeroed_only_for_the_stream_whose_episode_ended():
    noise = make(OrnsteinUhlenbeck, 2)
    first = noise.apply(np.zeros((2, 1)), 0)["action"]
    noise.reset(0)
    assert noise.x.tolist() == [[0], first[1].tolist()]
