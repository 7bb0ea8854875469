import json

import gymnasium as gym
import pytest

import rltrack

QUICK = {"steps": 20, "loggers": [], "video": {"episodes": 0}, "eval": {"test_episodes": 1}}


class Paid(gym.RewardWrapper):
    def __init__(self, env, account, codes):
        super().__init__(env)
        self.pay = len(account) + len(codes["a/b"])

    def reward(self, reward):
        return self.pay


def test_no_text_of_a_list_in_one_variable_is_stored(tmp_path, monkeypatch):
    wrapper = {"name": f"{__file__}:Paid", "account": "made-up-kestrel", "codes": {"a/b": "12"}}
    monkeypatch.setenv("WRAP", json.dumps([wrapper]))
    env = {"wrappers": "${env:WRAP}"}
    rltrack.train("random", "CartPole-v1", env=env, name="a", home=tmp_path, **QUICK)
    episodes = rltrack.resume("a", steps=200, home=tmp_path).episodes()
    assert set(episodes["r"] / episodes["l"]) == {17}
    files = [one for one in tmp_path.rglob("*") if one.is_file() and "code" not in one.parts]
    assert not [one for one in files if b"kestrel" in one.read_bytes()]


@pytest.mark.parametrize(("name", "value"), [("SIM_TOKEN", "kestrel"), ("A", "db://a:kestrel@h")])
def test_a_secret_is_refused_where_its_value_would_be_stored(tmp_path, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(rltrack.InputError, match="experiment is stored and logged by its value"):
        rltrack.train("random", "CartPole-v1", experiment=f"${{env:{name}}}", home=tmp_path)
