"""Jobs that one process trains at once: on a CPU, and batched as for a GPU."""

import signal

import pytest

from rltrack.engines import compiled as graph_set
from rltrack.engines.gpu.batched import BatchedKernel
from rltrack.policies.policy import CompiledPolicy, Policy
from rltrack.storage.record import RunRecord
from rltrack.system import interrupts
from rltrack.training.member import Member
from support import QUICK
from support.together import Jobs

pytestmark = pytest.mark.usefixtures("no_plots", "no_compiler")


@pytest.fixture
def batched(as_for_a_gpu, monkeypatch):
    """The active slots of each update, by its kernel. Policies play eagerly, as on a GPU."""
    monkeypatch.setattr(CompiledPolicy, "_act", Policy._act)
    calls, call = {}, BatchedKernel.__call__

    def note(kernel, inputs):
        if "_clock" in next(iter(inputs.values())):
            calls.setdefault(kernel, []).append(sorted(inputs))
        call(kernel, inputs)

    monkeypatch.setattr(BatchedKernel, "__call__", note)
    return calls


@pytest.fixture
def traced(monkeypatch):
    methods, trace = [], graph_set.trace
    monkeypatch.setattr(
        graph_set, "trace", lambda *given: methods.append(given[1]) or trace(*given)
    )
    return methods


def test_jobs_have_the_same_bits_together_as_apart(traced):
    jobs = Jobs(
        [
            {"agent.lr": 1e-2, "steps": 130, "agent.learning_starts": 95, "eval.every": 50},
            {"agent.gamma": 0.5, "agent.learning_starts": 95, "steps": 110, "seeds": 7},
            {"agent.batch_size": 6},  # which needs graphs of its own
            {"agent.batch_size": 6, "agent.tau": 0.5},  # and this takes them over
        ]
    )
    assert jobs.train_together(3) == ["finished"] * 4
    assert traced.count("update") == 2
    jobs.assert_as_apart()


FAULTS = [
    {"env.kwargs.fault": "raise", "steps": 40},
    {"env.kwargs.fault": "nan", "steps": 40},
    {"callbacks": ["support.callbacks:WidensRewards"]},
    {"buffer.capacity": 10**15},
    {"steps": 35},
]


@pytest.mark.parametrize("form", ["no_compiler", pytest.param("batched", marks=pytest.mark.slow)])
def test_a_job_that_goes_wrong_fails_alone(form, request):
    request.getfixturevalue(form)
    jobs = Jobs([one | {"agent.learning_starts": 27} for one in FAULTS], env="support.envs:Dial")
    assert jobs.train_together(5) == ["failed", "diverged", "failed", "invalid", "finished"]
    assert "on fire" in jobs.errors[0]
    records = [RunRecord.read(job.folder) for job in jobs.under("together")]
    assert [run.status for run in records] == ["FAILED"] * 4 + ["FINISHED"]
    assert "changed the shape" in records[2].error
    jobs.assert_as_apart(1e-4 if form == "batched" else 0, numbers=[4])


@pytest.mark.slow
def test_an_update_that_raises_in_a_shared_graph_fails_only_its_job(batched):
    changes = [{"agent.gamma": gamma, "steps": 12, "seeds": "0-1"} for gamma in (0.1, 0.9)]
    jobs = Jobs(changes, "support.together:RaisesIfMyopic")
    assert jobs.train_together(2) == ["failed", "finished"]
    assert "too myopic" in jobs.errors[0]


def test_jobs_with_other_threads_do_not_share_a_process():
    jobs = Jobs([{}, {"agent.lr": 0.1}, {"threads": 2}]).under("together")
    first, *others = (job.model_copy(update={"together": 3}) for job in jobs)
    assert [job.can_join(first) for job in others] == [True, False]


@pytest.mark.slow
def test_an_env_that_hangs_fails_only_its_job():
    pauses = [{"env.kwargs.pause": seconds, "env.step_timeout": "0.5s"} for seconds in (60, 0)]
    jobs = Jobs(pauses, env="support.envs:Dial")
    assert jobs.train_together(2) == ["failed", "finished"]
    assert "over env.step_timeout" in jobs.errors[0]


@pytest.mark.parametrize("form", ["no_compiler", pytest.param("batched", marks=pytest.mark.slow)])
def test_an_interrupt_saves_every_job(form, request, monkeypatch):
    request.getfixturevalue(form)
    jobs, act = Jobs([{"agent.lr": 1e-2}, {"seeds": 1}], env="CartPole-v1"), Member.act

    def act_and_interrupt(member, choice):
        if (member.seed, member.step) == (0, 15):
            signal.raise_signal(signal.SIGINT)
        return act(member, choice)

    monkeypatch.setattr(Member, "act", act_and_interrupt)
    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        jobs.train_together(2)
    monkeypatch.setattr(Member, "act", act)
    seeds = [RunRecord.read(job.seed_folders()[0]) for job in jobs.under("together")]
    assert [seed.status for seed in seeds] == ["KILLED"] * 2
    assert [seed.summary.steps for seed in seeds] == [16, 16 if form == "batched" else 0]
    assert jobs.train_together(2) == ["finished"] * 2
    jobs.assert_as_apart(1e-4 if form == "batched" else 0)


@pytest.mark.slow
def test_a_job_that_ends_gives_its_slots_to_the_next(batched):
    steps = [20, 60, 25, 20]
    changes = [{"agent.lr": n / 1e4, "agent.tau": 1 / n, "steps": n, "seeds": "0-1"} for n in steps]
    jobs = Jobs(changes, env="CartPole-v1")
    assert jobs.train_together(2) == ["finished"] * 4
    [calls] = batched.values()
    assert calls.count([0, 1, 2, 3]) == (20 - 7) + (25 - 7) + (60 - 20 - 25 - 7)
    first = RunRecord.read(jobs.under("together")[0].seed_folders()[0]).summary
    assert first.own_seconds < 0.499 * first.seconds  # it has shared with more than its own pair
    jobs.assert_as_apart(1e-4)


@pytest.mark.slow
def test_a_graph_grows_for_more_jobs_and_a_newcomer_waits_for_the_others_updates(batched):
    base = QUICK | {"engine": "compiled", "agent.hidden": [8], "agent.n_steps": 6, "steps": 126}
    changes = [{"agent.n_steps": 5, "steps": 6}, {}, {"agent.lr": 1e-2, "steps": 18}]
    jobs = Jobs(changes, "a2c", "CartPole-v1", base | {"env.n_envs": 1, "horizon": 100})
    assert jobs.train_together(2) == ["finished"] * 3
    _, narrow, wide = batched.values()
    assert {*map(tuple, narrow)} == {(0,)}
    assert wide.count([0, 1]) == 3
    jobs.assert_as_apart(1e-4, numbers=[1, 2])


@pytest.mark.slow
def test_a_job_that_fails_the_start_up_check_goes_on_eagerly_by_itself(batched, monkeypatch):
    """Here because a frozen float has been overlooked."""
    monkeypatch.setattr("rltrack.training.concurrent.batching_key", lambda _: "all alike")
    changes = [{"agent.gamma": gamma, "agent.optimizer": "sgd"} for gamma in (1.0, 0.0)]
    jobs = Jobs([one | {"agent.lr": 0.1} for one in changes], "support.together:FreezesAFloat")
    assert jobs.train_together(2) == ["finished"] * 2
    engines = [RunRecord.read(job.folder).summary.engine for job in jobs.under("together")]
    assert engines == ["compiled", "eager"]
