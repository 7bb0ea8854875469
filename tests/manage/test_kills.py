"""Each command is cut off at every one of its writes in turn, as a kill would cut it off."""

import os
import shutil
from contextlib import suppress
from functools import partial
from itertools import count

import optuna
import pytest
from mlflow import MlflowClient

import rltrack
from rltrack.integrations.mlflow import embedded
from rltrack.storage.files import sqlite_uri
from rltrack.storage.home import Home
from support import train
from support.processes import finish, start, wait_until
from support.records import store_run
from support.studies import study_flags

pytestmark = pytest.mark.slow

WRITES = [
    *((os, name) for name in ("rename", "replace", "rmdir")),
    *((MlflowClient, name) for name in ("delete_run", "restore_run", "log_batch", "delete_tag")),
    (embedded, "insert_points"),
]


class Killed(BaseException):
    pass


def cut_off(command, writes):
    """Whether it needed more than this many writes."""
    left = iter(range(writes))

    def counting(write):
        def counted(*args, **kwargs):
            if next(left, None) is None:
                raise Killed
            return write(*args, **kwargs)

        return counted

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for owner, name in WRITES:
            patch.setattr(owner, name, counting(getattr(owner, name)))
        command()
        return False
    return True


@pytest.mark.parametrize("verb", ["tag", "rename", "rm", "restore", "gc"])
def test_after_a_kill_and_a_sync_the_home_and_mlflow_agree(home, mlflow, verb):
    commands = {
        "tag": lambda name: rltrack.tag(name, "mine"),
        "rename": lambda name: rltrack.rename(name, f"{name}-new"),
        "rm": rltrack.rm,
        "restore": rltrack.restore,
        "gc": lambda _: rltrack.gc(),
    }
    for writes in count():
        store_run(name := f"run-{writes}", [4])
        rltrack.sync(name)
        ids = [rltrack.get(name).run_id, *rltrack.get(name).runs["run_id"]]
        if verb in ("restore", "gc"):
            rltrack.rm(name)
        was_cut = cut_off(lambda: commands[verb](name), writes)
        assert not any(outcome.problems for outcome in rltrack.sync().values())
        present = [one for one in (name, f"{name}-new") if Home().has(one)]
        if verb == "gc":
            rltrack.gc()
            assert not [*home.glob("trash/*"), *home.glob("artifacts/*")]
        else:
            shown = [mlflow.get_run(one) for one in ids]
            assert {run.info.lifecycle_stage for run in shown} == {
                "active" if present else "deleted"
            }
            result = rltrack.get(present[0] if present else rltrack.restore(name)).as_json()
            assert (result["score"], result["run_id"]) == (4, ids[0])
            assert {run.data.tags["rltrack.name"] for run in shown} == {result["name"]}
            assert ("mine" in shown[0].data.tags) == bool(result["tags"])
        if not was_cut:
            break
    assert writes > 2


@pytest.mark.usefixtures("workers_skip_plots")
def test_beside_a_running_study_and_then_on_it(cli, home, mlflow, logged, brake):
    def optuna_names():
        return optuna.get_all_study_names(sqlite_uri(home / "optuna.db"))

    flags = study_flags(**{"loggers": "[mlflow]", "tune.trials": 3})
    study = start("tune", "dqn", "support.envs:Braked", "--name=s", *flags)
    wait_until((home / "runs/s/mlflow.json").exists, study)
    cli("tag", "s", "live")
    assert "is running" in cli("pack", "s", "-o", "s.zip", code=2).stderr
    cli("pack", "a", "-o", "a.zip")
    cli("import", "a.zip", "--name=c")
    cli("rename", "a", "b")
    cli("rm", "b", "--yes")
    cli("gc", "--states", "--yes")
    brake.unlink()
    finish(study)
    cli("rename", "s", "t")
    assert optuna_names() == ["t"]
    assert mlflow.get_run(rltrack.get("t").run_id).data.tags["live"] == ""
    cli("rm", "t", "--yes")
    assert optuna_names()[0].startswith("trash/t-")
    cli("restore", "t")
    assert (
        len(optuna.load_study(study_name="t", storage=sqlite_uri(home / "optuna.db")).trials) == 3
    )
    cli("rm", "t", "--yes")
    cli("gc", "--yes")
    assert optuna_names() == []


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("verb", ["import", "fork"])
def test_after_a_kill_a_new_run_is_whole_or_absent(home, monkeypatch, verb):
    train("dqn", "CartPole-v1", name="a", steps=10, engine="eager")
    rltrack.pack("a", "a.zip")
    commands = {
        "import": lambda: rltrack.import_("a.zip", name="b"),
        "fork": lambda: rltrack.train(fork="a", name="b", steps=20),
    }
    for writes in count(step=1 if verb == "import" else 4):
        with monkeypatch.context() as patch:
            patch.setattr(
                shutil, "rmtree", lambda *_, **__: None
            )  # a killed process tidies nothing
            was_cut = cut_off(commands[verb], writes)
        rltrack.gc()
        assert not list(home.glob("drafts/*/*"))  # a kill before its lock leaves an empty folder
        if Home().has("b"):
            assert rltrack.resume("b", steps=20).runs["steps"][0] == 20
            break
        assert was_cut
    assert writes > 2


@pytest.mark.usefixtures("no_plots")
def test_after_a_kill_and_a_sync_a_variants_score_is_whole_or_absent(mlflow):
    run = train("dqn", "support.envs:Dial", name="a", steps=10, engine="eager", loggers=["mlflow"])
    for writes in count():
        was_cut = cut_off(partial(rltrack.evaluate, "a", env_kwargs={"level": writes}), writes)
        assert not rltrack.sync("a")["a"].problems
        shown, key = mlflow.get_run(run.run_id), f"variants/level_{writes}/best_return"
        assert shown.info.status == "FINISHED"
        assert (key in shown.data.metrics) == (key in set(run.metrics()["key"]))
        if not was_cut:
            break
    assert shown.data.metrics[key] == 5 * writes
