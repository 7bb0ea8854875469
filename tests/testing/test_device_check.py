import pytest

from rltrack.testing import check
from support.engines import HoldsPlainTensors, UploadsInItsUpdate
from support.plugins import PlainAgent

AGENTS = """
from types import SimpleNamespace
import torch
from rltrack_builtin.agents.dqn import DQN


class MakesOnTheCpu(DQN):
    def update(self, batch):
        batch.reward = batch.reward + torch.zeros(len(batch.reward))
        return super().update(batch)


class HidesInAHelper(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.helper = SimpleNamespace(mix=torch.eye(task.obs_size))

    def act(self, obs):
        return super().act(obs @ self.helper.mix)
"""


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ("MakesOnTheCpu", r"shape \(8,\) would be on the CPU.*in update, .*agents.py, line 9"),
        ("HidesInAHelper", r"shape \(5, 5\) would be on the CPU.*in act, .*agents.py, line 19"),
    ],
)
def test_a_tensor_that_a_gpu_would_refuse_is_found_with_its_line(agent, cause, tmp_path):
    (tmp_path / "agents.py").write_text(AGENTS)
    with pytest.raises(AssertionError, match=f"device: .*{cause}"):
        check(f"{tmp_path}/agents.py:{agent}", only="device")


@pytest.mark.parametrize("agent", [HoldsPlainTensors, UploadsInItsUpdate, PlainAgent])
def test_what_a_gpu_takes_passes(agent, cli):
    name = f"{agent.__module__}:{agent.__name__}"
    [verdict] = cli("plugins", "check", name, "--only=device", "--json").data["checks"]
    assert verdict["status"] == "passed"
