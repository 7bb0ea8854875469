import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from rltrack.engines.backends import cache_folder
from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.eager import to_tensors
from rltrack.engines.learner import Learner
from rltrack.engines.tracing import trace
from support import plan_of
from support.engines import CASES, DISCRETE, Seed, advance, assert_engines_agree, start


@pytest.mark.parametrize("case", CASES)
def test_the_batched_trace_agrees_with_eager(case, no_compiler):
    assert_engines_agree(case)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_compiled_graph_agrees_with_eager(case):
    assert_engines_agree(case)


def test_large_networks_run_seed_by_seed_and_may_sit_out(no_compiler, monkeypatch):
    monkeypatch.setattr("rltrack.engines.backends._BYTES_WORTH_BATCHING", 0)
    (pair, engine), ([alone], own) = start("dqn", True), start("dqn", True, seeds=[1])
    advance(pair, engine, 10)
    pair[0].is_running, before = False, pair[0].weights
    advance(pair, engine, 4)
    advance([alone], own, 14)
    assert engine.name == "compiled"
    assert torch.equal(pair[0].weights, before)
    assert torch.equal(pair[1].weights, alone.weights)


def test_one_seed_alone_agrees_with_eager(no_compiler):
    assert_engines_agree("dqn", seeds=[3])


@pytest.mark.parametrize("builds_cpp", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_seed_gone_nan_leaves_its_neighbour_untouched(builds_cpp, request):
    if not builds_cpp:
        request.getfixturevalue("no_compiler")
    (healthy, one), (poisoned, other) = start("dqn", True), start("dqn", True)
    advance(healthy, one, 20)
    advance(poisoned, other, 10)
    next(poisoned[0].agent.parameters()).detach().fill_(np.nan)
    advance(poisoned, other, 10)
    assert poisoned[0].learner.diverged_at() == 11
    assert poisoned[1].learner.diverged_at() is None
    assert torch.equal(poisoned[1].weights, healthy[1].weights)


def test_a_seed_that_sits_out_is_not_changed(no_compiler):
    runs, engine = start("td3", True)
    advance(runs, engine, 10)
    runs[0].is_running = False
    before = [{k: t.clone() for k, t in run.learner.tensors().items()} for run in runs]
    advance(runs, engine, 4)
    is_unchanged = [
        all(torch.equal(tensor, saved[name]) for name, tensor in run.learner.tensors().items())
        for run, saved in zip(runs, before, strict=True)
    ]
    assert is_unchanged == [True, False]


@pytest.mark.parametrize(
    ("agent", "rule"),
    [
        ("CountsInPython", "changes `self.n_updates`"),
        ("CountsInAList", "changes `self.counts[0]`"),
        ("BranchesOnValues", "branches on"),
        ("DrawsFromTorch", "self.random"),
        ("HidesItsCounter", "the engines disagree"),
    ],
)
def test_a_broken_rule_is_named_and_the_agent_runs_eagerly(agent, rule, no_compiler):
    runs, engine = start("dqn", True, agent=f"support.plugins:{agent}")
    before = runs[0].weights
    advance(runs, engine, 12)
    assert engine.name == "eager"
    assert rule in engine.notices[-1]
    assert not torch.equal(runs[0].weights, before)


def test_no_graph_is_kept_that_froze_what_a_broken_method_changes(no_compiler):
    [run], engine = start("dqn", True, [0], agent="support.plugins:ActsOnItsCounter")
    advance([run], engine, 12)
    [choice] = engine.call("explore", [run.observe()])
    assert choice["n_updates"] == run.n_updates == 5


def test_a_change_through_data_spares_a_seed_that_sits_out(no_compiler):
    runs, engine = start("dqn", True, agent="support.plugins:ChangesThroughData")
    advance(runs, engine, 9)
    runs[0].is_running = False
    advance(runs, engine, 2)
    assert engine.name == "compiled", engine.notices
    assert [run.agent.total for run in runs] == [2 * 8, 4 * 8]


def test_a_stock_optimizer_is_named(no_compiler):
    runs, notices = [Seed(plan_of("support.plugins:UsesStockOptimizer", DISCRETE), 0)], []
    advance(runs, CompiledEngine([runs[0].learner], notices.append), 1)
    assert "rltrack.nn.Optimizer" in notices[-1]


def test_a_missing_compiler_is_mentioned_once(no_compiler):
    runs, engine = start("dqn", True)
    advance(runs, engine, 10)
    assert len(engine.notices) == 1
    assert "No C++ compiler" in engine.notices[0]


def update_inputs(case, **options):
    [run], engine = start(case, False, [0], **options)
    run.buffer.take_due_updates = lambda: 0
    advance([run], engine, 8)
    return run.learner, run.sample()


def test_floats_are_not_part_of_the_graph():
    def code(**options):
        learner, batch = update_inputs("dqn", **options)
        return trace(learner, "update", to_tensors(batch, learner.device)).graph.code

    assert code() == code(lr=0.5, tau=1, gamma=0.5, weight_decay=0.1, target_update_interval=7)
    assert code() != code(double=False)


@pytest.mark.parametrize("case", CASES)
def test_every_tensor_of_an_update_is_on_the_agents_device(case):
    learner, batch = update_inputs(case)
    meta = torch.device("meta")
    torch.__future__.set_swap_module_params_on_conversion(True)  # as a move to a GPU keeps them
    try:
        moved = Learner(learner.agent, meta, learner.wants_priority)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    inputs = to_tensors(batch, meta)
    outputs = moved.run("explore", inputs) | moved.run("update", inputs)
    assert {tensor.device for tensor in (outputs | moved.tensors()).values()} == {meta}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_later_runs_load_no_more_libraries_and_leave_no_files():
    def libraries():
        runs, engine = start("dqn", True)
        advance(runs, engine, 1)
        assert engine.name == "compiled"
        mapped = Path("/proc/self/maps").read_text().splitlines()
        return {Path(line.split()[5]) for line in mapped if "aotinductor" in line}

    first = libraries()
    assert first
    assert libraries() == first
    assert not any(library.exists() for library in first)


@pytest.mark.slow
def test_a_damaged_cache_entry_is_rebuilt(monkeypatch, tmp_path):
    monkeypatch.setenv("RLTRACK_CACHE", str(tmp_path / "cache"))

    def compiles():
        runs, engine = start("dqn", True)
        advance(runs, engine, 1)
        assert engine.name == "compiled"
        return any("Compiling" in notice for notice in engine.notices)

    assert compiles()
    assert not compiles()
    [entry] = cache_folder().glob("*.pt2")
    entry.write_bytes(entry.read_bytes()[:1000])
    assert compiles()
