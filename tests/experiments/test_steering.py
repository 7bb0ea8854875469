"""`stop`, and a `resume` that reaches a study while it runs."""

import sys
from pathlib import Path

import pytest

import rltrack
from rltrack import InputError
from support import QUICK, train, weights_of
from support.running import Gate, in_background, wait_for
from support.studies import LEVEL, race

pytestmark = pytest.mark.usefixtures("no_plots")

ENV = "support.running:Gated"
STEPS = 600  # two minutes behind the gate, and a moment without it


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()


@pytest.fixture
def config(gate):
    return {
        "steps": STEPS,
        "engine": "eager",
        "agent.hidden": 4,
        "agent.learning_starts": STEPS - 10,
        "env.kwargs.gate": str(gate.path),
    }


def test_a_stopped_run_goes_on_as_if_unbroken(cli, gate, config):
    with in_background("job", train, "dqn", ENV, name="job", **config) as work:
        gate.wait(work)
        wait_for(lambda: rltrack.watch()["runs"][0]["steps_per_second"], work)
        (seen,) = rltrack.watch("job")["runs"]
        assert (seen["state"], seen["seeds"][0]["total_steps"]) == ("running", STEPS)
        assert 0 < seen["progress"] < 1
        with pytest.raises(InputError, match="seeds of a run stop together"):
            rltrack.stop("job/seed-0")
        with pytest.raises(InputError, match="Stop that first, with: rltrack stop job"):
            rltrack.resume("job")
        assert rltrack.stop("job") == {"name": "job", "status": "KILLED", "was_running": True}
        assert "`rltrack stop` has asked for this." in work.exception().__notes__
    assert "job was not running. It is KILLED." in cli("stop", "job").stdout
    assert "There is no run or study 'jbo'" in cli("stop", "jbo", code=2).stderr

    gate.open()
    run, whole = rltrack.resume("job"), train("dqn", ENV, **config)
    assert "Resuming from step" in (run.folder / "run.log").read_text()
    ours, theirs = weights_of(run.folder), weights_of(whole.folder)
    assert all(ours[key].equal(theirs[key]) for key in theirs)


@pytest.mark.slow
def test_a_running_study_takes_a_try_a_budget_and_a_stop(home, gate, config):
    config |= {"eval.every": 120, "checkpoint.every": 0, "tune.budget": 3, "name": "lr"}
    config |= {"tune.sampler": "random", "tune.confirm.n_test_seeds": 1}
    folder = home / "runs/lr"
    with in_background("lr", race, env=ENV, **config) as work:
        gate.wait(work)
        assert rltrack.resume("lr", tries=[{LEVEL: 7}], budget=5).status == "RUNNING"
        for mistake, message in [({"budget": 4}, "already at 5"), ({"tries": ["a=1"]}, "a=1")]:
            with pytest.raises(InputError, match=message):
                rltrack.resume("lr", **mistake)
        with pytest.raises(InputError, match="has no trial-9"):
            rltrack.stop("lr/trial-9")

        assert rltrack.stop("lr/trial-0")["status"] == "PRUNED"
        assert not (folder / "trial-0/state").exists()
        with pytest.raises(InputError, match="ended already, as PRUNED"):
            rltrack.stop("lr/trial-0")
        gate.wait(work)
        assert rltrack.stop("lr")["status"] == "KILLED"

    gate.open()
    study = race(env=ENV, resume=True, **config).as_json()  # the command that began it
    assert "Resuming from step" in (folder / "trial-1/run.log").read_text()
    assert [one["state"] for one in study["trials"][:2]] == ["PRUNED", "COMPLETE"]
    assert (study["winner"]["number"], study["winner"]["test_value"]) == (1, 35)
    assert 3 < study["race"]["runs"] <= 5 == study["params"]["tune.budget"]


@pytest.mark.slow
def test_a_try_that_comes_during_the_winners_test_can_still_win(gate, config, monkeypatch):
    from rltrack.tuning import winner

    def close_and_test(*arguments, test=winner._test):
        monkeypatch.setattr(winner, "_test", test)
        gate.path.touch()
        return test(*arguments)

    monkeypatch.setattr(winner, "_test", close_and_test)
    gate.open()
    config |= {"eval.every": 120, "checkpoint.every": 0, "tune.budget": 3, "name": "lr"}
    config |= {"tune.sampler": "random", "tune.confirm": {"n_seeds": 1, "n_test_seeds": 1}}
    with in_background("lr", race, env=ENV, **config) as work:
        gate.wait(work)
        (study,) = rltrack.watch()["runs"]
        assert (study["stage"], study["budget"], study["runs_spent"]) == ("test", 3, 3)
        assert study["leaders"][0]["score"] == pytest.approx(
            5 * study["leaders"][0]["params"][LEVEL]
        )
        assert [seed["name"][:5] for seed in study["seeds"]] == ["test-"]
        rltrack.resume("lr", tries=[{LEVEL: 7}])
        gate.open()
        assert work.result().winner["test_value"] == 35


@pytest.mark.slow
def test_one_cell_stops_while_the_sweep_goes_on(home, gate, config):
    config |= QUICK | {"vary": {LEVEL: [1, 2]}, "workers": 1, "name": "grid"}
    with in_background("grid", rltrack.sweep, "dqn", ENV, **config) as work:
        gate.wait(work)
        (sweep,) = rltrack.watch()["runs"]
        assert sweep["cells"] == {"RUNNING": 1, "WAITING": 1}
        assert rltrack.stop("grid/cell-0")["status"] == "KILLED"
        gate.open()
        assert "All has ended but cell-0" in work.exception().__notes__[0]
    assert list(rltrack.get("grid").cells.status) == ["KILLED", "FINISHED"]
    assert list(rltrack.resume("grid").cells.score) == [5, 10]
    assert "Resuming from step" in (home / "runs/grid/cell-0/run.log").read_text()


@pytest.mark.slow
@pytest.mark.posix
def test_a_study_of_a_script_is_steered_too():
    script = Path(__file__).parents[1] / "support/script.py"
    words = "--seed {seed} --out {dir} --quality {quality} --hang-below 1.5 --log monitor"
    config = {
        "command": [sys.executable, str(script), *words.split()],
        "name": "own",
        "loggers": [],
    }
    config |= {"params.quality": 1, "seeds": 0, "tune.confirm.top": 0, "tune.trials": 1}
    config |= {"tune.space": {"params.quality": "uniform(0, 2)"}, "tune.workers": 1}
    with in_background("own", rltrack.tune, **config) as work:
        wait_for(Path("pids").exists, work)
        rltrack.resume("own", tries=["params.quality=3"])
        assert rltrack.stop("own/trial-0")["status"] == "PRUNED"
        assert work.result().winner["params"] == {"params.quality": 3}
