"""More seeds or more steps for what has finished: only what is new is trained."""

import sys
from pathlib import Path

import pytest

import rltrack
from rltrack import InputError
from rltrack.storage.journal import Journal
from rltrack.storage.record import RunRecord
from support import QUICK, train, weights_of
from support.folders import unchanged
from support.studies import LEVEL

pytestmark = pytest.mark.usefixtures("no_plots")

ENV = "support.envs:NoisyDial"
SMALL = {"steps": 60, "engine": "eager", "agent.hidden": 4, "agent.learning_starts": 30}
SMALL |= {"eval.every": 20}


def has_same_weights(ours, theirs):
    ours, theirs = weights_of(ours), weights_of(theirs)
    return all(ours[key].equal(theirs[key]) for key in theirs)


def attempts(run):
    return [seed.attempts for seed in RunRecord.read(run.folder).seeds()]


def test_what_is_no_new_total_is_refused(home):
    train("dqn", ENV, name="job", seeds="0-1", **SMALL)
    with unchanged(home):
        assert rltrack.resume("job", seeds=[1, 0], steps=60).status == "FINISHED"
        with pytest.raises(InputError, match=r"already has 0-1\..* --seeds 0-2,5-6\.$"):
            rltrack.resume("job", seeds="5-6")
        with pytest.raises(InputError, match="--seeds should be like"):
            rltrack.resume("job", seeds="many")

    rltrack.train(fork="job", name="branch", steps=80, **{"agent.lr": 0.01})
    with unchanged(home), pytest.raises(InputError, match="Add the seeds to 'job'"):
        rltrack.resume("branch", seeds="0-2")


def test_a_kill_while_a_lone_seed_becomes_a_parent_loses_nothing(monkeypatch):
    run, whole = (train("dqn", ENV, **SMALL) for _ in range(2))
    for step in ("experiments.extension.amend_record", "training.job.TrainingJob.split"):
        with monkeypatch.context() as patch:
            patch.setattr(f"rltrack.{step}", lambda *_, **__: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                rltrack.resume(run.name, seeds="0-1")
        assert rltrack.resume(run.name).score == whole.score
    assert has_same_weights(run.folder / "seed-0", whole.folder)
    assert (run.folder / "seed-0/episodes.monitor.csv").exists()


@pytest.mark.slow
def test_a_lone_seed_takes_more_seeds_and_then_more_steps(cli, mlflow):
    config = SMALL | {"loggers": ["mlflow"], "name": "job", "resume": True}
    first = train("dqn", ENV, **config)
    rltrack.tag("job", "baseline")
    whole = train("dqn", ENV, seeds="0-2", **SMALL)
    data = cli("resume", "job", "--seeds", "0-2", "--workers", 1, "--json").data
    run = rltrack.get("job")
    assert (data["run_id"], data["tags"], data["score"]) == (
        first.run_id,
        ["baseline"],
        whole.score,
    )
    assert attempts(run) == [1, 1, 1]
    assert run.episodes().drop(columns="t").equals(whole.episodes().drop(columns="t"))
    assert train("dqn", ENV, **config).score == whole.score  # the command that began it

    logged = mlflow.get_run(run.run_id).data
    assert (logged.params["seeds"], logged.tags["rltrack.kind"]) == ("[0, 1, 2]", "group")
    assert logged.tags["mlflow.note.content"] == "dqn on NoisyDial, mean of 3 seeds."
    assert "rltrack.seed" not in logged.tags
    of_a_seed = {"checkpoints", "episodes.monitor.csv"}
    assert not of_a_seed & {one.path for one in mlflow.list_artifacts(run.run_id)}
    for key in ("eval/return_mean", "score"):
        curve = {one.step: one.value for one in mlflow.get_metric_history(run.run_id, key)}
        assert curve == pytest.approx(Journal(whole.folder).points()[key])
    for seed in data["runs"]:
        child = mlflow.get_run(seed["run_id"])
        assert (child.info.status, child.data.tags["mlflow.parentRunId"]) == (
            "FINISHED",
            run.run_id,
        )
        assert child.data.metrics["test/final_return"] == seed["final_return"]
        assert of_a_seed <= {one.path for one in mlflow.list_artifacts(seed["run_id"])}

    rltrack.resume("job", steps=100, workers=1), rltrack.resume(whole.name, steps=100)
    for seed in ("seed-0", "seed-1", "seed-2"):
        assert has_same_weights(run.folder / seed, whole.folder / seed)
        assert "Resuming from step 60" in (run.folder / seed / "run.log").read_text()


def test_seeds_that_are_added_after_an_edit_are_marked(tmp_path, monkeypatch):
    monkeypatch.setattr("rltrack.experiments.train.run_seeds", lambda _, pool: pool.close())
    (env := tmp_path / "edited.py").write_text("from support.envs import NoisyDial")
    run = train("dqn", "./edited.py:NoisyDial", **SMALL)
    for seeds, is_edited in [("0-1", False), ("0-2", True)]:
        env.write_text(env.read_text() + "  # edited" * is_edited)
        rltrack.resume(run.name, seeds=seeds)
        assert ("edited.py changed" in (run.folder / "run.log").read_text()) == is_edited


@pytest.mark.slow
def test_a_sweep_takes_more_steps_and_more_seeds(home):
    config = QUICK | SMALL | {"vary": {LEVEL: [1, 2]}, "workers": 1, "name": "grid", "resume": True}
    rltrack.sweep("dqn", ENV, **config)
    sweep = rltrack.resume("grid", steps=100, seeds="0-1")
    whole = train("dqn", ENV, **SMALL | {"steps": 100, "seeds": 1, LEVEL: 2})
    assert has_same_weights(sweep.folder / "cell-1/seed-1", whole.folder)
    assert "Resuming from step 60" in (sweep.folder / "cell-1/seed-0/run.log").read_text()
    assert Journal(sweep.folder / "cell-1").points()["score"] == {100: sweep.cells.score[1]}
    assert sweep.as_json()["params"]["seeds"] == [0, 1]

    assert "grid" in [one["name"] for one in rltrack.gc(states=True)["items"]]
    with unchanged(home):
        rltrack.sweep("dqn", ENV, **config)
        with pytest.raises(InputError, match="cell-0 has no checkpoint"):
            rltrack.resume("grid", steps=200)
    assert attempts(rltrack.resume("grid", seeds="0-2")) == [2, 1, 1] * 2


@pytest.mark.slow
def test_a_script_takes_more_seeds_but_no_more_steps():
    script = Path(__file__).parents[1] / "support/script.py"
    command = [sys.executable, str(script), "--seed", "{seed}", "--out", "{dir}"]
    first = rltrack.train(command=command, name="job", loggers=[]).score
    run = rltrack.resume("job", seeds="0-1")
    assert (list(run.runs.seed), run.runs.final_return[0]) == ([0, 1], first)
    assert (run.folder / "seed-0/run.log").read_text().count("Running: ") == 1
    with pytest.raises(InputError, match="ran a script"):
        rltrack.resume("job", steps=10**6)
