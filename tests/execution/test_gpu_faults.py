"""Runs and studies on a GPU that fails, or that admits only one process. Both are pretended."""

import pytest
import torch

from rltrack import RunFailedError
from rltrack.storage.record import RunRecord
from rltrack.training.job import gpu_failure
from support import gpu_faults, train
from support.studies import tune
from support.together import SMALL

pytestmark = pytest.mark.usefixtures("no_plots")

INVALIDATED = "CUDA error: operation failed due to a previous error during capture"
RUN = SMALL | {"steps": 40, "checkpoint.every": 20, "name": "run"}


@pytest.fixture(autouse=True)
def _no_page(monkeypatch):
    monkeypatch.setattr("rltrack.tuning.outputs.study_page", lambda *_: "")


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        (torch.AcceleratorError("hipErrorLaunchFailure"), "lost"),
        (RuntimeError(INVALIDATED), "lost"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `Sgemm`"), "lost"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), "lost"),
        (RuntimeError("Triton Error [CUDA]: misaligned address"), "lost"),
        (torch.AcceleratorError("CUDA error: out of memory"), "out of memory"),
        (torch.AcceleratorError(gpu_faults.BUSY), "gpu busy"),
        (RuntimeError("Expected all tensors to be on the same device: cuda:0 and cpu"), None),
    ],
)
def test_errors_of_a_gpu_are_told_apart(error, outcome):
    wrapped = RunFailedError("The run failed.")
    wrapped.__cause__ = error
    result = gpu_failure(wrapped)
    assert (result and result.outcome) == outcome
    assert bool(result and result.is_device_fault) == (outcome == "lost")


@pytest.mark.parametrize("step", ["gpu.cuda.build_runner", "torch_internals.fuse"])
def test_a_fault_while_compiling_is_not_met_with_a_fallback(step, as_for_a_gpu, monkeypatch):
    def fail(*_):
        raise RuntimeError(INVALIDATED)

    moved = []
    monkeypatch.setattr("rltrack.engines.torch_internals.has_triton", lambda: True)
    monkeypatch.setattr(f"rltrack.engines.{step}", fail)
    monkeypatch.setattr(
        "rltrack.experiments.train_agent._go_on_in_a_worker",
        lambda _, fault: moved.append(str(fault)),
    )
    result = train("dqn", "CartPole-v1", **RUN)
    assert INVALIDATED in moved[0]
    assert "Warning" not in (result.folder / "run.log").read_text()


@pytest.mark.slow
@pytest.mark.usefixtures("no_compiler")
def test_a_run_goes_on_in_a_new_process_and_then_on_the_eager_engine():
    faults = {"name": "support.gpu_faults:Faults", "times": 2}
    result = train("dqn", "CartPole-v1", callbacks=[faults], **RUN)
    record, log = RunRecord.read(result.folder), (result.folder / "run.log").read_text()
    assert (record.status, record.error) == ("FINISHED", None)
    assert (record.summary.steps, record.summary.engine) == (40, "eager")
    assert log.count("Resuming from step 20") == 2
    assert log.count("runs eagerly, as the GPU has failed twice") == 1
    assert "not exact: the engine was compiled and is eager" in log


@pytest.mark.slow
def test_a_fault_costs_a_study_no_trial():
    result = tune(callbacks=["support.gpu_faults:Faults"], seeds=0, **{"tune.trials": 3})
    assert list(result.trials.state) == ["COMPLETE"] * 3
    assert "Resuming from step 20" in (result.folder / "trial-0/run.log").read_text()


@pytest.mark.slow
def test_a_card_that_admits_one_process_gets_one_worker():
    config = {"tune.workers": 2, "tune.trials": 3, "seeds": 0}
    result = tune(callbacks=["support.gpu_faults:ExclusiveCard"], **config)
    assert list(result.trials.state) == ["COMPLETE"] * 3
    log = (result.folder / "run.log").read_text()
    assert "The GPU admits only one process. Going on with 1 worker" in log
