import json
import subprocess
import sys

import pytest

MODULE = """
import os
import gymnasium as gym
import numpy as np

FEE, TAX, PID = 1, 2 * 0, os.getpid()
RATES = {"day": 0}

def set_tax(tax):
    global TAX
    TAX = tax

def tip():
    return 0

class Shop(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    bonus = 0

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        assert PID == os.getpid()
        return np.float32([0]), FEE + TAX + RATES["day"] + self.bonus + tip(), True, False, {}
"""
SCRIPT = """
import numpy as np
import shop
from shop import RATES
from rltrack.config.schema import EnvConfig
from rltrack.envs.envs import Envs

shop.FEE = 5
shop.set_tax(10)
RATES["day"] = 100
shop.Shop.bonus = 1000
shop.tip = lambda: 10_000
assert shop.PID
envs = Envs(EnvConfig(id="shop:Shop", n_envs=1, subprocesses=True), np.random.default_rng(0))
print(envs.step({"obs": envs.obs, "action": np.zeros(1, int)})[0]["reward"].tolist())
envs.close()
"""


@pytest.mark.slow
def test_another_process_gets_what_a_script_has_set_in_a_module(tmp_path):
    (tmp_path / "shop.py").write_text(MODULE)
    (tmp_path / "script.py").write_text(SCRIPT)
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path)
    assert json.loads(output) == [11_115]
