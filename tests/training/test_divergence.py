"""Only a loss, a weight, an action or a return that is not finite fails a seed."""

import pytest

from rltrack.storage.record import RunRecord
from support import train

pytestmark = pytest.mark.usefixtures("no_plots", "no_compiler")

AGENTS = """
import torch
from rltrack import Update
from rltrack_builtin.agents.dqn import DQN


class Diagnoses(DQN):
    def update(self, batch):
        metrics, step = super().update(batch).metrics, self.clock.steps
        odd = torch.where(step % 2 == 1, 3.0, torch.nan)
        return Update({**metrics, "debug/odd": odd, "debug/loss_ratio": odd * torch.inf})


class LosesOneLoss(DQN):
    def update(self, batch):
        metrics, step = super().update(batch).metrics, self.clock.steps
        late = torch.where(step < 12, 1.0, torch.nan)
        return Update({"debug/never": late * torch.nan, **metrics, "model_loss": late})


class LosesAWeight(DQN):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.scale = torch.nn.Parameter(torch.ones(2))

    def update(self, batch):
        self.scale.data[1] = torch.inf
        return super().update(batch)
"""


def run(agent, tmp_path, **config):
    (tmp_path / "agents.py").write_text(AGENTS)
    small = {"agent.hidden": [8], "agent.batch_size": 4, "agent.learning_starts": 8}
    return train(f"./agents.py:{agent}", "CartPole-v1", **small, **config)


@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_a_diagnostic_is_logged_without_its_gaps_and_named_once(engine, tmp_path):
    result = run("Diagnoses", tmp_path, steps=200, engine=engine)
    assert (result.status, result.runs.engine[0]) == ("FINISHED", engine)
    metrics = RunRecord.read(result.folder).metrics()
    assert set(metrics["debug/odd"]) == {3}
    assert "debug/loss_ratio" not in metrics
    assert (result.folder / "run.log").read_text().count("the metric debug/odd of seed 0") == 1


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        ("LosesOneLoss", "Diverged at step 12: model_loss is not finite."),
        ("LosesAWeight", "Diverged at step 8: the weight scale is not finite."),
    ],
)
def test_what_diverged_is_named(agent, reason, tmp_path):
    assert run(agent, tmp_path, steps=20).runs.error[0] == reason
