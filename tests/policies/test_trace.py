import gymnasium
import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import rltrack
from support import train

DEMANDS = [5, 1, 7, 0, 3]


class Shop(gymnasium.Env):
    """Each episode is the next day, whatever its seed, and a frame's brightness tells which."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None, is_noisy=False, scale=1):
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 255, (8, 8, 1), np.uint8),
            hour=spaces.Discrete(4, start=9),
            stock=spaces.Box(-9, 9, (2,)),
        )
        self.action_space = spaces.Box(10, 20, (2,))
        self.day, self.is_noisy, self.scale = -1, is_noisy, scale

    def reset(self, *, seed=None, options=None):
        self.day, self.hour = (self.day + 1) % len(DEMANDS), 9
        return self.observe(), {}

    def step(self, action):
        self.hour += 1
        info = {"took": action, "cost": {"rent": self.hour}, "note": "text"}
        info |= {"closed": True} if self.hour == 12 else {}
        return self.observe(), self.scale * DEMANDS[self.day], self.hour == 12, False, info

    def observe(self):
        stock = [self.day, np.random.default_rng().random() if self.is_noisy else -1]
        return {"camera": np.zeros((8, 8, 1), np.uint8), "hour": self.hour, "stock": stock}

    def render(self):
        frame = np.full((32, 32, 3), 40 * self.day, np.uint8)
        frame[0, 0] = 255
        return frame


def shop(**config):
    return train("random", Shop, name="shop", steps=3, **{"eval.test_episodes": 5} | config)


def test_a_trace_has_every_step_in_the_envs_own_terms(cli):
    shop()
    data = cli("eval", "shop", "--trace", "steps.csv", "--json").data
    trace = pd.read_csv(data["trace"])
    assert list(trace) == [
        *("episode", "step", "reward", "terminated", "truncated"),
        *("obs.hour", "obs.stock.0", "obs.stock.1", "action.0", "action.1"),
        *("info.took.0", "info.took.1", "info.cost.rent", "info.closed"),
    ]
    assert trace.groupby("episode").reward.sum().tolist() == data["returns"] == [15, 3, 21, 0, 9]
    day = trace[trace.episode == 2]
    assert day[["step", "obs.hour", "obs.stock.0", "info.cost.rent"]].to_numpy().tolist() == [
        [step, 9 + step, 2, 10 + step] for step in range(3)
    ]
    assert day.terminated.tolist() == day["info.closed"].notna().tolist() == [False, False, True]
    np.testing.assert_allclose(trace["action.1"], trace["info.took.1"], 1e-6)
    frame = rltrack.evaluate("shop").trace
    pd.testing.assert_frame_equal(frame, trace, check_dtype=False)


def test_each_episode_has_its_seed_and_its_metrics(cli):
    class Lottery(Shop):
        def reset(self, *, seed=None, options=None):
            self.ticket = (seed or 0) % 1000
            return super().reset()

        def step(self, action):
            return *super().step(action)[:4], {"ticket": self.ticket}

    train("random", Lottery, name="lottery", steps=3, **{"eval.test_episodes": 5})
    episodes = rltrack.evaluate("lottery").episodes
    assert list(episodes) == ["return", "length", "seed", "info.ticket"]
    assert episodes.seed.is_unique
    assert episodes["info.ticket"].tolist() == (episodes.seed % 1000).tolist()
    lines = cli("eval", "lottery", "--worst=1").output.splitlines()
    seed = episodes.seed[3]
    assert ["3", "0", "3", str(seed), str(seed % 1000)] in map(str.split, lines)


@pytest.mark.slow
def test_the_worst_episodes_are_the_ones_traced_plotted_and_filmed(cli, tmp_path):
    shop()
    flags = "--worst=2", "--trace=t.csv", "--plot=p.svg", "--video=v.mp4", "--json"
    data = cli("eval", "shop", *flags).data
    assert (data["worst"], data["episodes"], data["mean"]) == ([3, 1], 5, 9.6)
    assert pd.read_csv("t.csv").episode.unique().tolist() == [1, 3]
    picture = (tmp_path / "p.svg").read_text()
    assert all(text in picture for text in ("Episode 3, return 0", "action.1", "info.cost.rent"))
    assert "Episode 2," not in picture
    _, *frames = imageio_ffmpeg.read_frames("v.mp4")
    assert [round(frame[-1] / 40) for frame in frames] == [1] * 4 + [3] * 4


@pytest.mark.slow
def test_an_episode_that_cannot_be_repeated_is_traced_but_no_other_is_filmed(cli, tmp_path, caplog):
    shop(**{"env.kwargs.is_noisy": True})
    cli("eval", "shop", "--worst=1", "--trace=t.csv", "--video=v.mp4", code=1)
    assert "does not repeat an episode" in caplog.text
    assert pd.read_csv("t.csv").episode.unique().tolist() == [3]
    assert not (tmp_path / "v.mp4").exists()


def test_a_variants_worst_episodes_are_taken_from_all_seeds():
    shop(seeds="0-1")
    evaluation = rltrack.evaluate("shop", env_kwargs={"scale": -1}, worst=2)
    assert evaluation.data["worst"] == [2, 7]
    assert evaluation.episodes.seed.nunique() == len(evaluation.data["episode_metrics"]) == 10
    assert evaluation.trace.groupby("seed").reward.sum().to_dict() == {0: -21, 1: -21}
    with pytest.raises(rltrack.InputError, match="name a seed"):
        rltrack.evaluate("shop", env_kwargs={"scale": -1}, worst=2, video="v.mp4")


def poles(mode):
    return gymnasium.make_vec("CartPole-v1", 3, "sync", {"autoreset_mode": mode})


def shops():
    return gymnasium.vector.SyncVectorEnv([Shop, Shop])


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [(poles, {"mode": "NextStep"}), (poles, {"mode": "SameStep"}), (shops, {})],
)
def test_a_vector_envs_trace_has_the_episodes_that_were_scored(env, kwargs):
    train("random", env, name="run", steps=6, **{"env.kwargs": kwargs})
    evaluation = rltrack.evaluate("run", episodes=5)
    episodes = evaluation.trace.groupby("episode")
    assert episodes.reward.sum().tolist() == evaluation.data["returns"]
    assert (episodes.step.max() + 1).tolist() == evaluation.data["lengths"]
    assert episodes.terminated.last().all()


def test_each_agent_has_its_own_rows():
    train("random", "support.probe_envs:Relay", name="run", steps=9)
    evaluation = rltrack.evaluate("run", episodes=1)
    agents = evaluation.trace.groupby("agent")
    assert sorted(agents.size()) == [2, 3, 4]
    assert agents.reward.sum().mean() == pytest.approx(evaluation.mean)
    assert (agents["obs.0"].nunique() == 1).all()


class BlindShop(Shop):
    def render(self):
        raise NotImplementedError


@pytest.mark.slow
def test_an_env_that_cannot_render_gets_a_picture_in_place_of_each_video(monkeypatch):
    monkeypatch.setenv("RLTRACK_LOG_PLOTS", "true")
    run = train("random", BlindShop, steps=6, video={"episodes": 1, "every": 3})
    names = sorted(path.name for path in (run.folder / "videos").iterdir())
    assert names == ["best.png", "final.png", "step-000000003.png"]
    assert run.video().content.startswith(b"\x89PNG")


def test_a_cut_episode_ends_truncated():
    shop(**{"eval.max_steps": 2})
    (rltrack.get("shop").folder / "episodes.monitor.csv").unlink()  # it knows of longer ones
    assert rltrack.evaluate("shop", episodes=1).trace.truncated.tolist() == [False, True]


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--trace=steps.txt"], "end its name with one of .csv"),
        (["--test-set"], "has no eval.test"),
    ],
)
def test_bad_requests_are_refused(cli, flags, problem):
    shop()
    assert problem in cli("eval", "shop", *flags, code=2).output


def test_a_plain_eval_traces_nothing(cli, monkeypatch):
    name = shop().name
    monkeypatch.setattr("rltrack.policies.playing.Recorder", None)
    assert cli("eval", name, "--json").data["returns"]
    evaluation = rltrack.evaluate(name, trace=False)
    assert len(evaluation.figure().axes) == 1
    with pytest.raises(rltrack.InputError, match="no steps are kept"):
        _ = evaluation.trace
