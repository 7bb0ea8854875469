import shutil

import pytest
from click.testing import CliRunner

import rltrack
from rltrack.cli.main import main
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from support import train
from support.folders import unchanged
from support.records import store_run


def stages(mlflow, ids):
    return {mlflow.get_run(one).info.lifecycle_stage for one in ids}


def test_rm_frees_the_name_and_restore_undoes_it(cli, mlflow, logged):
    assert cli("rm", "a*", "--yes", "--json").data == {"removed": ["a"]}
    assert (Home().names(), stages(mlflow, logged)) == ([], {"deleted"})
    store_run("a", [9])
    cli("sync")
    assert "--name" in cli("restore", "a", code=2).stderr
    cli("restore", "a", "--name=b")
    assert rltrack.runs().set_index("name")["score"].to_dict() == {"a": 9, "b": 3}
    assert stages(mlflow, logged) == {"active"}
    assert mlflow.get_run(logged[0]).info.run_name == "b"


def test_nothing_goes_unasked_or_while_one_is_running(cli, home):
    store_run("a", [1])
    store_run("b", [1])
    with unchanged(home):
        assert "--yes" in cli("rm", "a", code=2).stderr
        assert "matches" in cli("rm", "a", "c*", "--yes", code=2).stderr
        with Home().hold("b"):
            assert "'b' is running" in cli("rm", "*", "--yes", code=2).stderr
    assert CliRunner().invoke(main, ["rm", "a"], input="y\n").exit_code == 0
    with unchanged(home):
        asked = cli("gc", "--json")
    assert not asked.data["freed"]
    assert "in the trash" in asked.stderr


def test_the_trash_follows_mlflows_bin(cli, mlflow, logged):
    mlflow.delete_run(logged[0])
    assert "a: deleted in MLflow" in cli("sync").stdout
    assert (Home().names(), stages(mlflow, logged)) == ([], {"deleted"})
    mlflow.restore_run(logged[0])
    assert "a: restored in MLflow" in cli("sync", "a").stdout
    assert (Home().names(), stages(mlflow, logged)) == (["a"], {"active"})


def test_removing_an_original_spares_its_copy(home, logged):
    shutil.copytree(home / "runs/a", home / "runs/b")
    rltrack.rm("a")
    rltrack.sync()
    assert rltrack.get("b").run_id not in (None, logged[0])


def test_gc_erases_a_removed_run_beside_one_that_is_kept(home, logged):
    store_run("b", [1])
    rltrack.sync()
    rltrack.rm("a")
    rltrack.gc()
    assert (Home().names(), list(home.glob("trash/a*"))) == (["b"], [])


def test_gc_erases_all_but_what_a_registered_model_uses(cli, home, mlflow, logged, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.tracking_uri)  # the registry goes by this
    store_run("b", [1])
    rltrack.sync()
    used = rltrack.get("b").runs["run_id"][0]
    model = mlflow.create_logged_model(mlflow.get_run(used).info.experiment_id, "m", used)
    mlflow.create_registered_model("champion")
    mlflow.create_model_version("champion", model.model_uri)
    rltrack.rm("*")
    size = sum(path.stat().st_size for path in (home / "trash/a~1").rglob("*") if path.is_file())
    data = cli("gc", "--yes", "--json").data
    assert data["items"] == [{"name": "a", "what": "trash", "bytes": size}]
    assert "'champion'" in data["spared"][0]["reason"]
    assert not (home / "artifacts" / logged[1]).exists()
    with pytest.raises(Exception, match="not found"):
        mlflow.get_run(logged[0])
    assert "has no 'a'" in cli("restore", "a", code=2).stderr
    assert rltrack.restore("b") == "b"


@pytest.mark.usefixtures("no_plots")
def test_artifacts_are_on_disk_once_and_states_can_go(cli, home, mlflow):
    run = train("dqn", "CartPole-v1", name="a", steps=20, loggers=["mlflow"])
    own = run.folder / "checkpoints/best.pt"
    logged = home / "artifacts" / run.run_id / "artifacts/checkpoints/best.pt"
    assert logged.samefile(own)
    logged.unlink()
    shutil.copy(own, logged)  # as an earlier release left it
    assert [one["what"] for one in rltrack.gc()["items"]] == ["duplicates"]
    assert logged.samefile(own)
    assert [one["what"] for one in rltrack.gc(states=True)["items"]] == ["state"]
    assert rltrack.load("a").step == 20
    assert "--init a" in cli("resume", "a", "--steps=40", code=2).stderr


def test_a_run_that_an_unfinished_study_starts_from_stays(cli):
    store_run("base", [1])
    Home().create("s", "", Manifest(kind="study", definition={"base": {"init": "base"}}))
    for command in (["rm", "base", "--yes"], ["rename", "base", "other"]):
        assert "'s' has not finished" in cli(*command, code=2).stderr
    assert Home().has("base")
