import shlex

import numpy as np
import pytest
import torch

from rltrack.engines.compiled import CompiledEngine
from rltrack.engines.engine import to_tensors
from rltrack.engines.learner import Learner
from rltrack.system.compiler import cache_folder, find_compiler
from support import plan_of
from support.engines import CASES, DISCRETE, Seed, advance, assert_engines_agree, start


@pytest.mark.parametrize("case", CASES)
def test_the_tape_agrees_with_eager(case, no_compiler):
    assert_engines_agree(case)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_compiled_graph_agrees_with_eager(case):
    assert_engines_agree(case)


def test_a_seed_has_the_same_bits_alone_as_in_a_group():
    (pair, engine), ([alone], own) = start("dqn", True), start("dqn", True, seeds=[1])
    advance(pair, engine, 10)
    pair[0].is_running, before = False, pair[0].weights
    advance(pair, engine, 4)
    advance([alone], own, 14)
    assert engine.name == "compiled"
    assert torch.equal(pair[0].weights, before)
    assert torch.equal(pair[1].weights, alone.weights)


def test_a_seed_gone_nan_leaves_its_neighbour_untouched():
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
        ("HidesItsCounter", "uses `self.signs`"),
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
    assert "No C compiler" in engine.notices[0]


def update_inputs(case, **options):
    [run], engine = start(case, False, [0], **options)
    run.buffer.take_due_updates = lambda: 0
    advance([run], engine, 8)
    return run.learner, run.sample()


def test_one_compile_serves_any_floats_and_any_number_of_seeds(monkeypatch, tmp_path):
    monkeypatch.setenv("RLTRACK_CACHE", str(tmp_path / "cache"))

    def compiled(seeds, **options):
        runs, engine = start("dqn", True, seeds, **options)
        advance(runs, engine, 9)
        return engine.notices

    assert compiled([0]) == ["Compiling DQN.explore.", "Compiling DQN.update."]
    assert not compiled([1, 2, 3], lr=0.5, tau=1, gamma=0.5, target_update_interval=7)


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


def test_a_damaged_cache_entry_is_rebuilt(monkeypatch, tmp_path):
    monkeypatch.setenv("RLTRACK_CACHE", str(tmp_path / "cache"))

    def compiles():
        runs, engine = start("dqn", True)
        advance(runs, engine, 1)
        assert engine.name == "compiled"
        return bool(engine.notices)

    assert compiles()
    assert not compiles()
    for entry in list(cache_folder().glob("*.so")):
        start_of_it = entry.read_bytes()[:1000]
        entry.rename(entry.with_suffix(".old"))  # this process has it mapped
        entry.write_bytes(start_of_it)
    assert compiles()


def test_a_compiler_that_fails_is_named_and_the_agent_runs_eagerly(monkeypatch):
    monkeypatch.setenv("CXX", shlex.join([*find_compiler(), "--no-such-flag"]))
    runs, engine = start("dqn", True)
    advance(runs, engine, 1)
    assert engine.name == "eager"
    assert "--no-such-flag" in engine.notices[-1]
