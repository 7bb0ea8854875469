"""An env in a user's own folder, with a module and a data file beside it."""

import shutil
import sys
from pathlib import Path

_ENV = """\
from pathlib import Path

import gymnasium
import numpy as np
from pay import PAY


class Shop(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, Bonus=0, render_mode=None):
        self.bonus, self.render_mode = Bonus, render_mode
        days = Path(__file__).with_name("days.txt")
        self.days = int(days.read_text()) if days.exists() else 2

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.day += 1
        return np.zeros(1, np.float32), PAY + self.bonus, self.day == self.days, False, {}

    def render(self):
        return np.eye(16, dtype=np.uint8)[..., None].repeat(3, 2) * 60 * self.day
"""


def write_env(pay, more=""):
    """Its return is three times `pay`, or twice where its data file is missing."""
    forget_modules()
    shutil.rmtree("lab/__pycache__", ignore_errors=True)
    Path("lab").mkdir(exist_ok=True)
    Path("lab/shop.py").write_text(_ENV)
    Path("lab/pay.py").write_text(f"PAY = {pay}\n{more}")
    Path("lab/days.txt").write_text("3")
    return "./lab/shop.py:Shop"


def forget_modules():
    """As a new process would."""
    sys.path_importer_cache.clear()
    for name, module in list(sys.modules.items()):
        if name in ("pay", "big") or (name.startswith("rltrack_file_") and "Shop" in vars(module)):
            del sys.modules[name]
