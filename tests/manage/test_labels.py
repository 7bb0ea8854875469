import shutil

import pytest

import rltrack
from rltrack.storage.home import Home
from support.records import store_run


def test_tags_and_notes_show_in_mlflow(cli, mlflow, logged):
    mlflow.set_tag(logged[0], "mlflow.note.content", "Mine.")
    cli("tag", "a", "baseline", "paper=icml")
    cli("note", "a", "first")
    cli("note", "a", "lr <b>*2</b>")
    assert cli("tag", "a", "baseline", "--remove", "--json").data["tags"] == ["paper=icml"]
    tags = mlflow.get_run(logged[0]).data.tags
    assert (tags["paper"], "baseline" in tags) == ("icml", False)
    assert tags["mlflow.note.content"] == "lr \\<b\\>\\*2\\</b\\>\n\nMine."
    assert cli("runs", "a", "--json").data["note"] == "lr <b>*2</b>"
    for bad in ("rltrack.name=x", "a;b", "../up"):
        assert "cannot be a tag" in cli("tag", "a", bad, code=2).stderr


def test_a_rename_keeps_the_mlflow_runs_and_frees_the_name(cli, mlflow, logged):
    cli("rename", "a", "b")
    assert [mlflow.get_run(one).info.run_name for one in logged[:2]] == ["b", "seed 0 (b)"]
    assert rltrack.get("b").run_id == logged[0]
    store_run("a", [1])
    assert "is taken" in cli("rename", "a", "b", code=2).stderr
    with Home().hold("a"):
        cli("tag", "a", "running")
        assert "is running" in cli("rename", "a", "c", code=2).stderr


def test_changes_on_both_sides_are_merged(mlflow, logged, monkeypatch):
    rltrack.tag("a", "old", "kept")
    mlflow.delete_tag(logged[0], "old")
    mlflow.set_tag(logged[0], "theirs", "1")
    with monkeypatch.context() as outage:
        outage.setattr("rltrack.manage.sync.read_logged_runs", lambda *_: 1 / 0)
        rltrack.tag("a", "ours")
    mlflow.update_run(logged[0], name="b")
    assert "renamed in MLflow from a" in rltrack.sync()["b"].state
    assert sorted(rltrack.get("b").as_json()["tags"]) == ["kept", "ours", "theirs=1"]
    assert mlflow.get_run(logged[0]).data.tags["ours"] == ""
    assert mlflow.get_run(logged[1]).info.run_name == "seed 0 (b)"
    assert rltrack.sync()["b"].state == "up to date"


def test_a_title_that_cannot_be_a_name_fails_no_sync(cli, mlflow, logged):
    mlflow.update_run(logged[0], name="../b")
    assert "cannot be a name" in cli("sync").stdout
    assert Home().names() == ["a"]


@pytest.mark.parametrize("name", ["a", "b"])
def test_another_home_finds_a_run_by_either_name(mlflow, logged, monkeypatch, name):
    mlflow.update_run(logged[0], name="b")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow.tracking_uri)
    assert rltrack.compare(name, home="elsewhere").groups["scores"][0] == [1, 2, 6]


def test_a_seed_that_is_deleted_in_mlflow_no_longer_counts(mlflow, logged):
    mlflow.delete_run(logged[3])
    rltrack.sync()
    report = rltrack.compare("a")
    assert (report.groups["scores"][0], rltrack.get("a").score) == ([1, 2], 1.5)
    assert "Left out a seed 2: it is deleted in MLflow." in report.data["warnings"]
    rltrack.rm("a")
    rltrack.restore("a")
    assert rltrack.get("a").score == 1.5
    mlflow.restore_run(logged[3])
    rltrack.sync()
    assert rltrack.get("a").score == 3


def test_labels_reach_a_store_that_has_lost_the_run(home, mlflow, logged):
    rltrack.tag("a", "keep")
    mlflow._tracking_client.store._hard_delete_run(logged[0])
    rltrack.sync()
    assert mlflow.get_run(rltrack.get("a").run_id).data.tags["keep"] == ""


def test_a_copy_does_not_speak_for_its_original(home, mlflow, logged):
    shutil.copytree(home / "runs/a", home / "runs/b")
    rltrack.tag("b", "copy")
    shown = mlflow.get_run(logged[0])
    assert (shown.info.run_name, "copy" in shown.data.tags) == ("a", False)


def test_a_name_that_was_typed_outlasts_every_rename(mlflow, logged):
    mlflow.update_run(logged[1], name="the lucky one")
    mlflow.delete_run(logged[3])
    mlflow.update_run(logged[0], name="b")
    rltrack.sync()
    mlflow.update_run(logged[0], name="Mine!")
    rltrack.rename("b", "c")
    mlflow.restore_run(logged[3])
    rltrack.sync()
    shown = [mlflow.get_run(one) for one in logged]
    titles = [one.info.run_name for one in shown]
    assert titles == ["c", "the lucky one", "seed 1 (c)", "seed 2 (c)"]
    assert {one.data.tags["rltrack.name"] for one in shown} == {"c"}
    assert shown[0].data.tags["rltrack.earlier_title"] == "Mine!"


def test_a_part_takes_tags_and_a_note_from_either_side(cli, mlflow, logged):
    mlflow.set_tag(logged[1], "seen", "by Ann")
    cli("tag", "a/seed-1", "odd", "why=lag")
    cli("note", "a/seed-1", "first")
    mlflow.set_tag(logged[2], "mlflow.note.content", "Above.\n\nfirst\n\nBelow.")
    cli("note", "a/seed-1", "second")
    assert cli("tag", "a/seed-1", "odd", "--remove", "--json").data["tags"] == ["why=lag"]
    tags = mlflow.get_run(logged[2]).data.tags
    assert (tags["why"], "odd" in tags) == ("lag", False)
    assert tags["mlflow.note.content"] == "second\n\nAbove.\n\nBelow."
    assert rltrack.runs(tag="seen")["name"].tolist() == ["a/seed-0"]
    assert rltrack.get("a").as_json()["tags"] == []
    assert "has no part" in cli("tag", "a/seed-9", "x", code=2).stderr
    assert "matches 3 parts" in cli("tag", "a/*", "x", code=2).stderr


def test_a_tag_typed_in_mlflow_gives_way_only_to_a_later_one(mlflow, logged, monkeypatch):
    with monkeypatch.context() as outage:
        outage.setattr("rltrack.manage.sync.read_logged_runs", lambda *_: 1 / 0)
        rltrack.tag("a", "paper=icml")
    mlflow.set_tag(logged[0], "paper", "iclr")
    assert "in place of paper=icml" in rltrack.sync()["a"].state
    assert mlflow.get_run(logged[0]).data.tags["paper"] == "iclr"
    mlflow.set_tag(logged[0], "paper", "aaai")
    assert rltrack.tag("a", "paper=rlc") == ["paper=rlc"]
