"""The forms of a trace that a GPU captures, run on the CPU."""

import gc

import pytest
import torch

from rltrack.engines.engine import to_tensors
from rltrack.engines.gpu import cuda
from rltrack.engines.gpu.batched import BatchedKernel
from rltrack.engines.gpu.cuda import Graph
from rltrack.engines.tracing import trace
from rltrack.policies.policy import Policy, read_snapshot
from rltrack.testing.components import _on_meta
from support import train
from support.engines import CASES, advance, assert_engines_agree, start

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("as_for_a_gpu")]


@pytest.mark.filterwarnings("error:There is a performance drop")  # vmap would loop over the seeds
@pytest.mark.parametrize(("case", "seeds"), [*((case, [0, 1]) for case in CASES), ("td3", [0])])
def test_the_unfused_form_agrees_with_eager(case, seeds):
    assert not assert_engines_agree(case, seeds)


def test_the_mask_spares_a_seed_that_sits_out():
    runs, engine = start("dqn", True, agent="support.plugins:ChangesThroughData")
    advance(runs, engine, 9)
    runs[0].is_running, before = False, runs[0].weights
    advance(runs, engine, 2)
    assert engine.name == "compiled", engine.notices
    assert runs[0].weights.equal(before)
    assert [run.agent.total for run in runs] == [2 * 8, 4 * 8]


def test_members_change_slots_on_a_device_that_is_not_the_cpu():
    runs, engine = start("ddpg", False, [0, 1, 2])
    runs[0].buffer.take_due_updates = lambda: 0
    advance(runs, engine, 8)
    batch, stacks = runs[0].sample(), {}
    traced = trace(runs[0].learner, "update", to_tensors(batch, torch.device("cpu")))
    kernel = BatchedKernel(traced, 2, torch.device("meta"), print, stacks)
    gc.collect()  # what tracing has left refers to the weights, which then cannot be swapped
    for slot, run in zip([0, 1, 0], runs, strict=True):
        learner = _on_meta(run.agent, wants_priority=False)
        learner.tally(*traced.tallies)
        kernel.assign(slot, learner)
        kernel({slot: batch})
        for name, stack in stacks.items():
            own = learner.tensors()[name]
            assert own.untyped_storage() is stack.untyped_storage(), name
            assert (own.device.type, own.storage_offset()) == ("meta", slot * own.numel())


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
def test_a_policy_takes_its_plain_tensors_to_the_device(no_plots):
    run = train("support.engines:HoldsPlainTensors", "CartPole-v1", steps=10, engine="eager")
    policy = Policy(read_snapshot(run.folder / "checkpoints/final.pt"), torch.device("meta"))
    assert policy.agent.act(torch.zeros(1, 4, device="meta")).is_meta


def test_no_form_returns_a_tensor_on_the_cpu():
    [run], _ = start("dqn", False, [0])
    traced = trace(run.learner, "explore", to_tensors(run.observe(), torch.device("cpu")))
    alone = [one.to("meta") for one in (*traced.arguments, *traced.outputs.values())]
    batched = [torch.stack([one] * 2) for one in (torch.tensor(True, device="meta"), *alone)]
    assert Graph(traced).for_one_seed(alone)(*alone).is_meta
    assert Graph(traced).batch_over_seeds(batched)(*batched).is_meta


def test_the_fused_form_agrees_with_eager(monkeypatch):
    """Inductor writes C++ here, where on a GPU it writes Triton."""
    monkeypatch.setattr("rltrack.engines.torch_internals.has_triton", lambda: True)
    notices = assert_engines_agree("dqn")
    assert len(cuda._fused) == 2, notices
