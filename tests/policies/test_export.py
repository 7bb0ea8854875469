import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.vector.utils import batch_space, iterate

import rltrack
from rltrack.envs.actions import Actions
from rltrack.envs.spaces import Observations
from rltrack.policies.policy import Policy
from support import QUICK, train
from support.odd_spaces import Odd

CASES = [
    ("td3", "box", True),
    ("dqn", "discrete", False),
    ("ppo", "image", True),
    pytest.param("sac", "nested", True, marks=pytest.mark.slow),
    pytest.param("gac", "box", True, marks=pytest.mark.slow),
    pytest.param("a2c", "stack", False, marks=pytest.mark.slow),
]


def trained(agent, obs, continuous):
    """A batch of observations, with the actions that training's own code would take on them."""
    kwargs = {"obs": obs, "continuous": continuous}
    env = {"id": "support.odd_spaces:Odd", "kwargs": kwargs, "normalize_obs": obs == "box"}
    small = {"agent.hidden": [16], "engine": "eager"}
    if agent not in ("ppo", "a2c"):
        small["buffer.capacity"] = 100
    run = rltrack.train(**(QUICK | small), agent=agent, env=env, steps=8, name="run")
    reference, made = Policy.load(run.folder / "checkpoints/best.pt"), Odd(**kwargs)
    batched = batch_space(made.observation_space, 9)
    batched.seed(1)
    batch = batched.sample()
    encoded = np.stack(
        [Observations(made.observation_space).encode(o) for o in iterate(batched, batch)]
    )
    expected = np.array([Actions(made.action_space).decode(a) for a in reference(encoded)])
    return batch, next(iterate(batched, batch)), expected


def parts_of(batch, inputs, rows):
    def part(one):
        value = batch
        for key in one["name"].split(".")[1:]:
            value = value[int(key) if key.isdigit() else key]
        return np.asarray(value[:rows], one["dtype"])

    return {one["name"]: part(one) for one in inputs}


@pytest.mark.parametrize(("agent", "obs", "continuous"), CASES)
def test_load_and_pt2_act_as_training_does(cli, agent, obs, continuous):
    batch, first, expected = trained(agent, obs, continuous)
    policy = rltrack.load("run")
    assert policy(batch) == pytest.approx(expected, abs=1e-4)
    assert policy(first) == pytest.approx(expected[0], abs=1e-4)
    assert policy.action_space.contains(policy(first))

    inputs = cli("export", "run", "-o", "p.pt2", "--json").data["inputs"]
    program = torch.export.load("p.pt2")
    assert not [name for name in program.state_dict if "target" in name or "optimizer" in name]
    for rows in (1, 9):
        actions = program.module()(*map(torch.from_numpy, parts_of(batch, inputs, rows).values()))
        assert actions.numpy() == pytest.approx(expected[:rows], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "obs", "continuous"), CASES[1:5])
def test_onnx_acts_as_training_does(cli, agent, obs, continuous):
    onnxruntime = pytest.importorskip("onnxruntime")
    batch, _, expected = trained(agent, obs, continuous)
    inputs = cli("export", "run", "-o", "out/p.onnx", "--json").data["inputs"]
    assert [path.name for path in Path("out").iterdir()] == ["p.onnx"]
    session = onnxruntime.InferenceSession("out/p.onnx", providers=["CPUExecutionProvider"])
    assert session.get_inputs()[0].shape[0] == "batch"
    for rows in (1, 9):
        [actions] = session.run(["action"], parts_of(batch, inputs, rows))
        assert actions == pytest.approx(expected[:rows], abs=1e-4)


@pytest.mark.slow
def test_pt2_needs_no_rltrack(cli):
    batch, _, expected = trained("td3", "box", True)
    cli("export", "run", "-o", "p.pt2")
    np.save("obs.npy", batch.astype(np.float32))
    script = """
import sys
sys.modules["rltrack"] = sys.modules["rltrack_builtin"] = sys.modules["gymnasium"] = None
import numpy, torch
policy = torch.export.load("p.pt2").module()
numpy.save("actions.npy", policy(torch.from_numpy(numpy.load("obs.npy"))).numpy())
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert np.load("actions.npy") == pytest.approx(expected, abs=1e-4)
    assert b'.py\\", line' not in Path("p.pt2").read_bytes()  # a stack, with local paths


@pytest.mark.parametrize(
    ("agent", "output", "message"),
    [
        ("support.odd_spaces:ActsAtRandom", "p.pt2", "is random"),
        ("support.odd_spaces:BranchesInAct", "p.pt2", "must not branch"),
        ("dqn", "p.pt", ".pt2, .onnx"),
    ],
)
def test_what_cannot_be_exported_is_refused(cli, agent, output, message):
    train(agent, "CartPole-v1", name="run", steps=4, engine="eager")
    assert message in cli("export", "run", "-o", output, code=2).stderr
    assert not Path(output).exists()
