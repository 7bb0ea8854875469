from pathlib import Path

import numpy as np
import pytest
import torch

import rltrack
from rltrack.core.references import load_reference
from support import QUICK, plan_of, train

pytestmark = pytest.mark.usefixtures("no_plots")

EXAMPLES = Path(__file__).parents[2] / "examples"
BEACONS = f"{EXAMPLES}/beacons.py:Beacons"
ATTENTION = {"agent.encoder": f"{EXAMPLES}/attention.py:Attention"}
EVERYTHING = ATTENTION | {"agent.layer_norm": True, "agent.dropout": 0.1}


def test_the_order_of_the_beacons_does_not_matter():
    plan = plan_of("ppo", BEACONS, **ATTENTION)
    agent, obs = plan.new_agent(0), torch.randn(5, plan.task.obs_size)
    shuffled = obs.clone()
    plan.task.split(shuffled)["beacons"][:] = plan.task.split(obs)["beacons"].flip(1)
    assert not shuffled.equal(obs)
    torch.testing.assert_close(agent.critic(shuffled), agent.critic(obs))


@pytest.mark.slow
def test_it_learns():
    config = QUICK | {"eval.test_episodes": 100}
    result = rltrack.train(EXAMPLES / "beacons.yaml", **config)
    assert result.runs.final_return[0] > 0.6  # arriving pays about 0.77


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["eager", "compiled"])
def test_it_resumes_exactly(engine, assert_resumes_exactly):
    assert_resumes_exactly("ppo", BEACONS, engine=engine, **EVERYTHING)


@pytest.mark.slow
def test_it_is_exported():
    onnxruntime = pytest.importorskip("onnxruntime")
    train(
        "ppo",
        BEACONS,
        name="run",
        steps=16,
        **EVERYTHING,
        **{"agent.n_steps": 8, "agent.batch_size": 8},
    )
    policy, env = rltrack.load("run"), load_reference(BEACONS)()
    rows = [env.reset(seed=seed)[0] for seed in range(3)]
    obs = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    policy.export("policy.pt2")
    policy.export("policy.onnx")
    from_pt2 = torch.export.load("policy.pt2").module()(*map(torch.from_numpy, obs.values()))
    inputs = {f"obs.{name}": part for name, part in obs.items()}
    [from_onnx] = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)
    assert from_pt2.numpy() == pytest.approx(policy(obs), abs=1e-6)
    assert from_onnx == pytest.approx(policy(obs), abs=1e-6)
