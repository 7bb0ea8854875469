from pathlib import Path

import numpy as np
import pytest
import torch

from rltrack.testing import check
from support.encoders import Stock, Wide

EXAMPLES = Path(__file__).parents[2] / "examples"


class Squeezes(Wide):
    def forward(self, obs):
        return super().forward(obs).squeeze()


class MixesRows(Wide):
    def forward(self, obs):
        return super().forward(obs - obs.mean(0))


class AlwaysDrops(Wide):
    def forward(self, obs):
        return torch.nn.functional.dropout(super().forward(obs))


class DrawsFromNumpy(Wide):
    def forward(self, obs):
        return super().forward(obs + np.random.random() * self.training)


class MakesCpuTensors(Wide):
    def forward(self, obs):
        return super().forward(obs + torch.ones(obs.shape))


class CountsInPython(Wide):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.calls = 0

    def forward(self, obs):
        self.calls += 1
        return super().forward(obs)


class Blind(Wide):
    def forward(self, obs):
        return super().forward(obs * 0)


@pytest.mark.parametrize(
    ("encoder", "failing", "cause"),
    [
        (Squeezes, "shapes", r"shape \(6,\), not \(1, 6\)"),
        (MixesRows, "shapes", "depend on the other rows"),
        (AlwaysDrops, "shapes", "two results for one batch"),
        (DrawsFromNumpy, "seeding", "global generator of np.random"),
        (MakesCpuTensors, "device", "would be on the CPU"),
        (CountsInPython, "engines", "self.calls, which a graph would freeze"),
        (Blind, "learning", "did not learn"),
    ],
)
def test_a_defect_fails_its_check_by_name(encoder, failing, cause):
    with pytest.raises(AssertionError, match=f"{failing}: .*{cause}"):
        check(encoder, only=failing, steps=250)


@pytest.mark.slow
def test_torchs_own_dropout_passes_where_nothing_is_traced():
    check(Stock, only=["shapes", "seeding", "checkpoint", "engines"], encoder={"width": 3})


@pytest.mark.slow
def test_an_encoder_is_checked_on_the_env_that_it_was_written_for(cli):
    names = f"{EXAMPLES}/attention.py:Attention", f"--set=env={EXAMPLES}/beacons.py:Beacons"
    checks = cli("plugins", "check", *names, "--json").data["checks"]
    assert [one["status"] for one in checks] == ["passed"] * 6 + ["skipped"]
