"""The forms of a trace that a GPU captures, run on the CPU."""

import pytest

from rltrack.engines import cuda
from support.engines import CASES, assert_engines_agree

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def as_for_a_gpu(monkeypatch):
    monkeypatch.setattr("rltrack.engines.backends.build_runner", cuda.uncaptured)
    monkeypatch.setattr(cuda, "_fused", {})


@pytest.mark.filterwarnings("error:There is a performance drop")  # vmap would loop over the seeds
@pytest.mark.parametrize(("case", "seeds"), [*((case, [0, 1]) for case in CASES), ("td3", [0])])
def test_the_unfused_form_agrees_with_eager(case, seeds, monkeypatch):
    monkeypatch.setattr("rltrack.engines.torch_internals.has_triton", lambda: False)
    assert not assert_engines_agree(case, seeds)


def test_the_fused_form_agrees_with_eager(monkeypatch):
    """Inductor writes C++ here, where on a GPU it writes Triton."""
    monkeypatch.setattr("rltrack.engines.torch_internals.has_triton", lambda: True)
    notices = assert_engines_agree("dqn")
    assert len(cuda._fused) == 2, notices
