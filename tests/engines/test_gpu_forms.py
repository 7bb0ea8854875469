"""The forms of a trace that a GPU captures, run on the CPU."""

import pytest

from rltrack.engines import cuda
from rltrack.engines.batched import BatchedKernel
from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.engine import run_in_step
from support.engines import CASES, advance, assert_engines_agree, start

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def as_for_a_gpu(monkeypatch):
    def batched(learners, trace, notify):
        return BatchedKernel(learners, trace, notify, stacks)

    stacks = {}
    monkeypatch.setattr("rltrack.engines.compiled.NativeKernel", batched)
    monkeypatch.setattr(CompiledEngine, "run", run_in_step)
    monkeypatch.setattr(cuda, "build_runner", cuda.uncaptured)
    monkeypatch.setattr(cuda, "_fused", {})


@pytest.mark.filterwarnings("error:There is a performance drop")  # vmap would loop over the seeds
@pytest.mark.parametrize(("case", "seeds"), [*((case, [0, 1]) for case in CASES), ("td3", [0])])
def test_the_unfused_form_agrees_with_eager(case, seeds, monkeypatch):
    monkeypatch.setattr("rltrack.engines.torch_internals.has_triton", lambda: False)
    assert not assert_engines_agree(case, seeds)


def test_the_mask_spares_a_seed_that_sits_out(monkeypatch):
    monkeypatch.setattr("rltrack.engines.torch_internals.has_triton", lambda: False)
    runs, engine = start("dqn", True, agent="support.plugins:ChangesThroughData")
    advance(runs, engine, 9)
    runs[0].is_running, before = False, runs[0].weights
    advance(runs, engine, 2)
    assert engine.name == "compiled", engine.notices
    assert runs[0].weights.equal(before)
    assert [run.agent.total for run in runs] == [2 * 8, 4 * 8]


def test_the_fused_form_agrees_with_eager(monkeypatch):
    """Inductor writes C++ here, where on a GPU it writes Triton."""
    monkeypatch.setattr("rltrack.engines.torch_internals.has_triton", lambda: True)
    notices = assert_engines_agree("dqn")
    assert len(cuda._fused) == 2, notices
