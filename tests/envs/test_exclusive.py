import numpy as np
import pytest

import rltrack
from rltrack import InputError
from rltrack.envs import envs as playthrough
from rltrack.envs.envs import Envs
from support import QUICK, train
from support.probe_envs import Counter, env_config

EVALUATED = {"steps": 60, "eval.every": 10, "eval.episodes": 3}


class Rig(Counter):
    """Every instance drives the same counter, and an episode pays 1 + 2 + ... + 7."""

    shared = np.zeros(1, np.float32)

    def __init__(self):
        super().__init__(length=(7, 8))
        self.count = self.shared

    def render(self):
        return np.uint8(np.indices((8, 8, 3)).sum(0) * self.count[0])


class Licensed(Rig):
    seats = 1

    def __init__(self):
        if not Licensed.seats:
            raise RuntimeError("no seat is free")
        Licensed.seats -= 1
        super().__init__()

    def close(self):
        Licensed.seats += 1


class SeedsNumpy(Counter):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.random.random(), *rest


@pytest.mark.parametrize(
    ("env", "evidence"), [("Rig", "changes the first"), ("Licensed", "no seat is free")]
)
def test_the_need_is_noticed_and_seeds_take_turns(env, evidence, caplog):
    run = train("a2c", f"{__file__}:{env}", seeds="0-1", **EVALUATED)
    assert evidence in caplog.text
    assert "env.exclusive is on" in caplog.text
    assert run.episodes().r.tolist() == [28] * 16
    evaluations = run.metrics().query("key == 'eval/return_mean' and seed == 1")
    assert evaluations.step.tolist() == [0, 14, 21, 35, 42, 56, 60]
    assert set(evaluations.value) == set(run.runs.final_return) == {28}
    assert rltrack.evaluate(run.name, episodes=3).mean == 28


def test_sharing_numpys_generator_is_no_collision(caplog):
    train("a2c", f"{__file__}:SeedsNumpy", steps=10)
    assert "exclusive" not in caplog.text


@pytest.mark.parametrize("config", [{}, {"env.exclusive": True}])
def test_copies_are_refused(config):
    with pytest.raises(InputError, match=r"env\.n_envs=2.* env\.exclusive"):
        train("a2c", f"{__file__}:Rig", **config, **{"env.n_envs": 2})


@pytest.mark.parametrize("other", ["", "CartPole-v1,"])
def test_a_study_has_one_worker(other):
    with pytest.raises(InputError, match="one worker, not 2"):
        rltrack.tune("a2c", f"{other}{__file__}:Rig", **QUICK, tune={"workers": 2})


def test_a_resume_between_episodes_is_exact(assert_resumes_exactly):
    assert_resumes_exactly("ppo", f"{__file__}:Licensed", seeds="0-1", **{"eval.every": 25})


@pytest.mark.slow
def test_the_one_instance_is_filmed():
    run = train("a2c", f"{__file__}:Licensed", steps=20, **{"video.episodes": 1})
    assert (run.folder / "videos/final.mp4").exists()


def test_an_endless_episode_stops_being_recorded(monkeypatch):
    monkeypatch.setattr(playthrough, "MOST_TICKS_KEPT", 5)
    config, exact = env_config("Counter", kwargs={"length": None}), []
    envs = Envs(config, np.random.default_rng(0))
    for _ in range(7):
        envs.step({"obs": envs.obs, "action": np.zeros(1, int)})
        resumed = Envs(config, np.random.default_rng(0))
        resumed.load_state_dict(state := envs.state_dict())
        exact.append(resumed.replayed_exactly)
    assert exact == [True] * 5 + [False] * 2
    assert not state["copies"][0]["actions"].size
