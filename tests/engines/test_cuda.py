"""What only a GPU can show. `make test-cuda` runs these, and they skip without one."""

import gc

import pytest
import torch

import rltrack
from rltrack.engines.devices import process_set_up
from rltrack.engines.gpu import cuda
from rltrack.storage.record import RunRecord
from support import QUICK, train, weights_of
from support.engines import CASES, advance, assert_engines_agree, start
from support.manual import ROOT
from support.together import Jobs

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("no_plots"),
]

SMALL = {
    "device": "cuda",
    "engine": "compiled",
    "agent.hidden": [16],
    "agent.batch_size": 8,
    "agent.learning_starts": 8,
}


@pytest.fixture
def set_up():
    with process_set_up(torch.device("cuda")):
        yield


@pytest.fixture
def no_triton(monkeypatch):
    monkeypatch.setattr("rltrack.engines.torch_internals.has_triton", lambda: False)
    monkeypatch.setattr(cuda, "_fused", {})


def assert_same_weights(one, other):
    for seed in ("seed-0", "seed-1"):
        ours, theirs = weights_of(one.folder / seed), weights_of(other.folder / seed)
        assert all(torch.equal(ours[name], theirs[name]) for name in ours)


@pytest.mark.parametrize(("case", "seeds"), [*((case, [0, 1]) for case in CASES), ("td3", [0])])
def test_the_fused_graph_agrees_with_eager_on_the_cpu(case, seeds, set_up):
    notices = assert_engines_agree(case, seeds, "cuda")
    assert not [notice for notice in notices if notice.startswith("Warning")]


@pytest.mark.parametrize("seeds", [[0], [0, 1]], ids=["alone", "pair"])
@pytest.mark.parametrize("case", CASES)
def test_the_unfused_graph_agrees_with_eager_on_the_cpu(case, seeds, set_up, no_triton):
    assert not assert_engines_agree(case, seeds, "cuda")


def test_a_graph_that_cannot_be_fused_is_still_captured(set_up, monkeypatch):
    monkeypatch.setattr(cuda, "_fused", {})
    monkeypatch.setattr("rltrack.engines.torch_internals.fuse", lambda *_: 1 / 0)
    assert "runs unfused" in assert_engines_agree("dqn", device="cuda")[-1]


def test_a_burst_gets_each_batch_though_the_gpu_lags_behind(set_up, no_triton):
    def weights(lag):
        [run], engine = start("td3", True, [0], device="cuda", buffer="uniform", gradient_steps=8)
        sample = run.sample
        run.sample = lambda: (torch.cuda._sleep(lag), sample())[1]
        advance([run], engine, 12)
        return run.weights

    assert torch.equal(weights(lag=10**7), weights(lag=0))


def test_a_seed_that_sits_out_or_goes_nan_leaves_its_neighbour_untouched(set_up):
    (healthy, one), (poisoned, other) = (start("dqn", True, device="cuda") for _ in range(2))
    advance(healthy, one, 20)
    advance(poisoned, other, 10)
    poisoned[0].is_running, before = False, poisoned[0].weights
    advance(poisoned, other, 5)
    assert torch.equal(poisoned[0].weights, before)
    poisoned[0].is_running = True
    next(poisoned[0].agent.parameters()).detach().fill_(torch.nan)
    advance(poisoned, other, 5)
    assert poisoned[0].learner.diverged_at() == 11
    assert torch.equal(poisoned[1].weights, healthy[1].weights)


@pytest.mark.parametrize("engine", ["eager", "compiled"])
@pytest.mark.parametrize(
    ("agent", "env"), [("sac", "Pendulum-v1"), ("dqn", f"{ROOT}/examples/catch.py:Catch")]
)
def test_a_resume_is_exact(agent, env, engine):
    config = SMALL | {"seeds": [0, 1], "engine": engine}
    if agent == "dqn":
        config["noise.decay_steps"] = 20
    whole, half = (train(agent, env, steps=steps, **config) for steps in (60, 30))
    resumed = rltrack.resume(half.name, steps=60)
    assert set(resumed.runs.engine) == {engine}
    assert_same_weights(whole, resumed)


@pytest.mark.parametrize("seeds", [[0], [0, 1]], ids=["alone", "pair"])
def test_large_images_pass_the_start_up_check(seeds):
    config = SMALL | {"agent.batch_size": 32, "buffer.capacity": 100}
    result = train("dqn", "support.engines:Screen", steps=20, seeds=seeds, **config)
    assert set(result.runs.engine) == {"compiled"}


def test_plain_tensor_attributes_follow_the_agent(no_triton):
    result = train("support.engines:HoldsPlainTensors", "CartPole-v1", steps=20, **SMALL)
    assert (result.status, result.runs.engine[0]) == ("FINISHED", "compiled")


REPLAY = {"agent.learning_starts": 8, "agent.batch_size": 8}
ROLLOUT = {"agent.n_steps": 8, "agent.batch_size": 8, "agent.n_epochs": 1}
SHOWN = {"demos.source": "support.controllers:by_turns"}
FEATURES = {
    "callbacks": ("dqn", "CartPole-v1", REPLAY | {"callbacks": ["rnd", "gradients"]}),
    "dropout": ("sac", "Pendulum-v1", REPLAY | {"agent.critic_dropout": 0.1, "preset": "auto"}),
    "goals": (
        "dqn",
        "rltrack.testing.envs:Wander",
        REPLAY | {"buffer": "her", "env.wrappers": ["rltrack.testing.envs:WithGoals"]},
    ),
    "replayed demos": ("dqn", "support.controllers:Lever", REPLAY | SHOWN),
    "cloned demos": (
        "ppo",
        "support.controllers:Lever",
        ROLLOUT | SHOWN | {"demos.clone_updates": 5, "agent.memory": "lstm"},
    ),
    "encoder": (
        "ppo",
        f"{ROOT}/examples/beacons.py:Beacons",
        ROLLOUT | {"agent.encoder": f"{ROOT}/examples/attention.py:Attention"},
    ),
    "images": ("ppo", f"{ROOT}/examples/catch.py:Catch", ROLLOUT | {"env.n_envs": 2}),
    "normalized": ("ppo", "Pendulum-v1", ROLLOUT | {"env.normalize_obs": True}),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_policy_from_the_gpu_scores_alike_on_the_cpu_and_trains_on(feature, no_triton):
    agent, env, own = FEATURES[feature]
    config = {"device": "cuda", "engine": "compiled", "agent.hidden": [16], "eval.every": 16} | own
    run = train(agent, env, name="a", steps=32, **config)
    assert (run.runs.engine[0], run.runs.device[0]) == ("compiled", "cuda:0")
    assert rltrack.evaluate("a", "final").mean == pytest.approx(run.runs.final_return[0], rel=1e-3)
    assert train(agent, env, init="a", steps=16, **config).status == "FINISHED"
    assert rltrack.train(fork="a", steps=48, device="cpu", engine="eager").runs.steps[0] == 48


def test_an_agent_that_cannot_be_captured_goes_on_eagerly(no_triton):
    result = train("support.engines:UploadsInItsUpdate", "CartPole-v1", steps=20, **SMALL)
    assert (result.status, result.runs.engine[0]) == ("FINISHED", "eager")
    assert train("dqn", "CartPole-v1", steps=20, **SMALL).runs.engine[0] == "compiled"


def test_one_run_after_another_takes_no_more_memory(no_triton):
    def reserved():
        assert train("dqn", "CartPole-v1", steps=12, **SMALL).runs.engine[0] == "compiled"
        return torch.cuda.memory_reserved()

    gc.disable()  # so that earlier graphs are still there at the next capture
    try:
        sizes = [reserved() for _ in range(5)]
    finally:
        gc.enable()
    assert sizes[-1] <= sizes[1]


def test_workers_share_the_gpu_and_score_as_one_does(workers_skip_plots):
    def scores(workers):
        search = {"trials": 3, "sampler": "random", "pruner": "none", "confirm": {"top": 0}}
        search |= {
            "workers": workers,
            "together": 1,
            "space": {"agent.actor_lr": "log(1e-4, 1e-2)"},
        }
        study = rltrack.tune("ddpg", "Pendulum-v1", steps=30, seeds=0, tune=search, **QUICK | SMALL)
        trials = RunRecord.read(study.folder).children()
        assert {(t.summary.engine, t.summary.device[:4]) for t in trials} == {("compiled", "cuda")}
        return [trial.seeds()[0].summary.final_return for trial in trials]

    together = scores(3)
    assert len(set(together)) == 3
    assert scores(1) == together


@pytest.mark.parametrize("is_fused", [True, False], ids=["fused", "unfused"])
def test_jobs_that_follow_each_other_in_one_capture_learn_as_apart(is_fused, request, monkeypatch):
    if not is_fused:
        request.getfixturevalue("no_triton")
    captures, build = [], cuda.build_runner
    monkeypatch.setattr(
        cuda,
        "build_runner",
        lambda trace, *rest: captures.append(trace.title) or build(trace, *rest),
    )
    changes = [{"agent.lr": 1e-3 * n, "steps": 20 + 5 * n, "device": "cuda"} for n in range(1, 5)]
    jobs = Jobs(changes, env="CartPole-v1")  # which leaves alone the generators that they share
    assert jobs.train_together(2) == ["finished"] * 4
    assert captures == ["DQN.explore", "DQN.update"]
    jobs.assert_as_apart(tolerance=1e-4)


def test_a_study_that_fills_the_gpu_goes_on_with_fewer_together(no_triton, workers_skip_plots):
    search = {"trials": 4, "together": 4, "workers": 1, "pruner": "none", "confirm": {"top": 0}}
    search |= {"space": {"agent.lr": "log(1e-4, 1e-2)"}}
    config = QUICK | SMALL | {"callbacks": ["support.together:TakesAThirdOfTheGpu"]}
    study = rltrack.tune("dqn", "CartPole-v1", steps=30, seeds=0, tune=search, **config)
    assert study.trials.state.tolist() == ["COMPLETE"] * 4
    assert "ran out of memory" in (study.folder / "run.log").read_text()


def test_a_graph_replays_after_another_is_destroyed(set_up):
    def capture():
        rows, product = torch.randn(64, 2**16, device="cuda"), torch.zeros(64, 64, device="cuda")
        stream = cuda._side_stream(rows.device)  # cuBLAS splits so long a sum, in its workspace
        return cuda._Captured(lambda: torch.mm(rows, rows.T, out=product), stream), rows, product

    before, (kept, rows, product), after = capture(), capture(), capture()
    del before, after
    gc.collect()
    torch.cuda.empty_cache()
    others = [torch.full((2**23,), 7.0, device="cuda") for _ in range(8)]  # in the freed memory
    product.zero_()
    kept()
    torch.testing.assert_close(product, rows @ rows.T, rtol=1e-3, atol=0.1)
    assert all((other == 7).all() for other in others)
