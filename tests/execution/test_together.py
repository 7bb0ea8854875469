"""Studies and sweeps whose workers train several jobs at once."""

import signal

import psutil
import pytest

import rltrack
from rltrack.storage.home import Home
from rltrack.storage.record import RunRecord
from rltrack.training.pool_sizing import together_for
from support import config_of, weights_of
from support.processes import finish, start, wait_until
from support.studies import LEVEL, race, study_flags, tune
from support.together import SMALL

pytestmark = pytest.mark.usefixtures("workers_skip_plots")

RANDOM = {"tune.sampler": "random", "seeds": 0}


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    """They take longer than these studies."""
    for name in ("log_plots", "log_search_plots", "log_model", "study_page"):
        monkeypatch.setattr(f"rltrack.tuning.outputs.{name}", lambda *_: "")
    monkeypatch.setattr("rltrack.experiments.sweep.log_report", lambda _: None)


def log_of(result, part=""):
    return (result.folder / part / "run.log").read_text()


@pytest.mark.parametrize(
    ("agent", "config", "asked", "together"),
    [
        ("dqn", {}, 4, 4),
        ("dqn", {"device": "cpu"}, "auto", 1),
        ("dqn", {"env.exclusive": True}, 4, 1),
        ("support.together:Untraceable", {}, 4, 1),
    ],
)
def test_some_jobs_train_apart(agent, config, asked, together):
    assert together_for(asked, config_of(agent, "CartPole-v1", **config), 100, 1) == together


@pytest.mark.parametrize("command", ["tune", "sweep"])
@pytest.mark.parametrize("value", ["0", "many", "1.5"])
def test_a_wrong_number_is_refused(command, value, cli):
    error = cli(command, "dqn", "CartPole-v1", "--together", value, code=2).stderr
    assert f"{command}.together should be auto or a number from 1" in error


@pytest.mark.slow
def test_a_study_scores_the_same_together_as_apart(no_compiler):
    config = RANDOM | SMALL | {"steps": 110, "tune.trials": 3, "agent.learning_starts": 95}
    config |= {"eval.every": 0, "checkpoint.every": 0}
    space = {"agent.lr": "log(1e-3, 1e-1)", "agent.tau": "uniform(0.1, 1)"}
    together, apart = (
        tune(space, "support.together:Gusty", **config, **{"tune.together": n}) for n in (2, 1)
    )
    assert "2 trials together" in log_of(together)
    assert together.trials.value.tolist() == apart.trials.value.tolist()
    for number in range(3):
        ours, theirs = (
            weights_of(one.folder / f"trial-{number}/seed-0") for one in (together, apart)
        )
        assert all(ours[name].equal(theirs[name]) for name in ours)


@pytest.mark.slow
def test_a_race_prunes_each_trial_by_itself():
    config = {"tune.budget": 6, "tune.together": 3, "tune.sampler": "random"}
    config |= {"checkpoint.every": 0, "tune.confirm.n_test_seeds": 1}
    result = race(**config)
    assert set(result.trials.state) == {"COMPLETE", "PRUNED"}
    assert result.winner["params"][LEVEL] == result.trials[LEVEL].max()


@pytest.mark.slow
def test_a_trial_that_kills_its_worker_costs_its_neighbours_nothing():
    space = {"env.kwargs.fault": "choice(crash, null)"}
    config = {"tune.sampler": "grid", "tune.together": 2, "checkpoint.every": 0, "seeds": 0}
    trials = tune(space, **config).as_json()["trials"]
    states = {trial["params"]["env.kwargs.fault"]: trial["state"] for trial in trials}
    assert states == {"crash": "FAIL", None: "COMPLETE"}


@pytest.mark.slow
def test_out_of_memory_makes_the_group_smaller_and_fails_only_what_cannot_fit_alone():
    config = {"tune.sampler": "grid", "tune.together": 4, "seeds": 0}
    config |= {"callbacks": ["support.together:NeedsRoom"]}
    result = tune({"callbacks.needsroom.room": "choice(2, 3, 4, 0)"}, **config)
    states = dict(zip(result.trials["callbacks.needsroom.room"], result.trials.state, strict=True))
    assert states == {2: "COMPLETE", 3: "COMPLETE", 4: "COMPLETE", 0: "FAIL"}
    assert "Going on with 1 worker, and 2 at a time" in log_of(result)
    assert "failed. OutOfMemoryError: CUDA out of memory" in log_of(result)
    assert "Resuming from step 20" in log_of(result, "trial-0")
    statuses = sorted(run.status for run in RunRecord.read(result.folder).children())
    assert statuses == ["FAILED", "FINISHED", "FINISHED", "FINISHED"]


@pytest.mark.slow
def test_an_interrupted_study_loses_no_trial(home):
    config = RANDOM | {"tune.trials": 3, "env.kwargs.pause": 0.003, "tune.together": 2}
    process = start("tune", "dqn", "support.envs:Dial", *study_flags(**config), "--name=killed")
    wait_until(lambda: list(home.glob("runs/killed/trial-1/state/*.pt")), process)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    assert not psutil.wait_procs(workers, timeout=60)[1]

    resumed = rltrack.resume("killed")
    assert resumed.trials.value.tolist() == pytest.approx((5 * resumed.trials[LEVEL]).tolist())
    assert len(resumed.trials) == 3
    assert "Resuming from step" in log_of(resumed, "trial-1")
    assert {run.status for run in RunRecord.read(resumed.folder).children()} == {"FINISHED"}


@pytest.mark.slow
def test_a_sweep_trains_together_the_cells_that_can(home):
    agents, envs = ["dqn", "support.together:Untraceable"], ["support.envs:Dial", "CartPole-v1"]
    config = SMALL | {"engine": "auto", "vary": {"agent.lr": [1e-3, 1e-2]}, "name": "mixed"}
    result = rltrack.sweep(agents, envs, workers=1, together=4, **config)
    assert (result.status, Home(home).manifest("mixed").sweep["together"]) == ("FINISHED", 4)

    cells = RunRecord.read(result.folder).children()
    saved_at = [(cell.folder / "seed-0/checkpoints/final.pt").stat().st_mtime for cell in cells]
    overlaps = [cell.info.start_time < end for end, cell in zip(saved_at, cells[1:], strict=False)]
    assert overlaps == [True, False, True, False, False, False, False]
