"""A damaged file is its own run's problem, and `sync` says "up to date" only when that is so."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

import rltrack
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.integrations.mlflow.store import open_client, store_name
from rltrack.storage.record import RunRecord
from support import train
from support.processes import finish, start
from support.records import store_run

pytestmark = pytest.mark.usefixtures("no_plots")

SHAPES = [b"", b"{", b"\xff\x00", b"[]", b"null", b"{}", b'{"format": "1"}', b'{"format": 1}']
SMALL = {"steps": 60, "agent.hidden": [4], "engine": "eager", "loggers": ["mlflow"]}


def problems(cli, code):
    return {one["name"]: one["problems"] for one in cli("sync", "--json", code=code).data["runs"]}


def listed(cli):
    return {one["name"]: one for one in cli("runs", "--json").data["runs"]}


def altered(path, **changes):
    return json.dumps(json.loads(path.read_bytes()) | changes).encode()


def curve(client, run, key):
    return sorted(
        (point.step, point.value) for point in client.get_metric_history(run_id_of(run), key)
    )


@pytest.fixture
def delivered(mlflow, cli):
    """The folder of the older of two groups, which have both arrived."""
    folders = [store_run(name, [1.0]) for name in ("damaged", "sound")]
    cli("sync")
    return folders[0]


def test_a_record_or_manifest_stops_no_other_run(delivered, cli):
    wrong = [{"info": 1}, {"info": {}}, {"summary": []}, {"status": 3}, {"format": 99}]
    for name, changes in [
        ("record.json", wrong),
        ("seed-0/record.json", wrong),
        ("manifest.json", [{"config": []}, {"config": {"loggers": [7]}}, {"definition": 1}]),
    ]:
        path = delivered / name
        intact = path.read_bytes()
        for content in [*SHAPES, *(altered(path, **change) for change in changes)]:
            path.write_bytes(content)
            found = problems(cli, code=1)
            assert (bool(found["damaged"]), found["sound"]) == (True, []), (name, content)
            assert ("damaged" in listed(cli)) == (name == "manifest.json")
            assert listed(cli)["sound"]["run_id"]
        path.write_bytes(intact)
    (delivered / "record.json").unlink()
    assert "record.json is missing" in problems(cli, code=1)["damaged"][0]


def test_odd_results_and_odd_folders_stop_no_listing_and_no_ui(delivered, cli, monkeypatch, caplog):
    record = delivered / "seed-0/record.json"
    record.write_bytes(altered(record, summary={"final_return": "high"}))
    shutil.copytree(delivered.with_name("sound"), delivered.with_name("sound~"))
    assert list(listed(cli)) == ["sound"]
    assert "'sound~' cannot be a name" in problems(cli, code=1)["sound~"][0]

    (delivered / "record.json").write_text("[]")
    monkeypatch.setattr(
        "rltrack.integrations.mlflow.ui.serve", lambda *_, meanwhile: meanwhile() and sys.exit(7)
    )
    monkeypatch.setattr("signal.signal", lambda *_: None)
    caplog.clear()
    cli("ui", code=7)
    assert "record.json is damaged" in caplog.text


def test_a_damaged_link_or_cursor_is_rebuilt(delivered, mlflow, cli):
    before, (cursor,) = listed(cli), (delivered / "seed-0/delivered").iterdir()
    link = delivered / "seed-0/mlflow.json"
    store = store_name()
    for path, content in [
        (link, b"{"),
        (link, b'{"format": 99}'),
        (link, b'{"format": 1, "stores": []}'),
        (link, altered(link, stores={store: {"run_id": 1}})),
        (cursor, b"\xff"),
        (cursor, b"9 -1"),
    ]:
        path.write_bytes(content)
        assert list(listed(cli)) == ["damaged", "sound"]
        cli("sync")
        assert listed(cli) == before
    seed = RunRecord.read(delivered / "seed-0")
    assert curve(mlflow, seed, "loss/td") == list(seed.metric("loss/td").items())
    assert len(mlflow.search_runs([mlflow.get_run(run_id_of(seed)).info.experiment_id])) == 4


@pytest.mark.parametrize(
    "loggers", [["mlflow"], pytest.param([], marks=pytest.mark.slow)], ids=["sent", "unsent"]
)
def test_a_journal_cut_short_is_reported_and_repaired(loggers, mlflow, cli):
    folder = train("dqn", "support.envs:Dial", name="cut", **SMALL | {"loggers": loggers}).folder
    manifest, journal = folder / "manifest.json", folder / "journal.jsonl"
    config = json.loads(manifest.read_bytes())["config"] | {"loggers": [{"name": "mlflow"}]}
    manifest.write_bytes(altered(manifest, config=config))
    journal.write_bytes(journal.read_bytes()[: journal.stat().st_size // 3])

    assert "journal.jsonl was cut short" in problems(cli, code=1)["cut"][0]
    assert "cut short" in cli("sync").stdout
    run = RunRecord.read(folder)
    arrived = mlflow.get_run(run_id_of(run))
    assert (arrived.info.status, arrived.data.tags["rltrack.journal_cut"]) == ("FINISHED", "true")
    assert arrived.data.metrics["test/final_return"] == 5
    assert len(mlflow.list_artifacts(run_id_of(run), "checkpoints")) == 2
    assert curve(mlflow, run, "train/episode_return") == [(step, 5) for step in range(5, 61, 5)]

    journal.write_bytes(journal.read_bytes()[:-400])
    rltrack.resume("cut", steps=80)
    assert curve(mlflow, run, "train/episode_return") == [(step, 5) for step in range(5, 81, 5)]


@pytest.mark.parametrize("is_server", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_runs_that_the_store_has_lost_arrive_again(is_server, mlflow, home, cli, monkeypatch):
    database = home / "mlflow.db"
    if is_server:
        database = shutil.copy(database, home.with_name("shared.db"))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    client, empty = open_client(), home.with_name("backup.db")
    shutil.copy(database, empty)
    folder = store_run("mine", [1.0])
    cli("sync")
    with closing(sqlite3.connect(empty)) as backup, closing(sqlite3.connect(database)) as store:
        backup.backup(store)

    cli("sync")
    group, seed = RunRecord.read(folder).family()
    assert client.get_run(run_id_of(seed)).data.tags["mlflow.parentRunId"] == run_id_of(group)
    assert curve(client, seed, "test/final_return") == [(30, 1.0)]
    client.delete_run(run_id_of(seed))  # which is the user's choice, and no loss
    cli("sync")
    assert client.get_run(run_id_of(seed)).info.lifecycle_stage == "deleted"


def test_a_store_of_junk_is_reported_and_left_alone(delivered, home, cli, mlflow):
    junk = b"not a database" * 100
    mlflow._tracking_client.store.engine.dispose()  # Windows deletes no file that is open
    (home / "mlflow.db").unlink()
    (home / "mlflow.db").write_bytes(junk)
    assert "move it away" in problems(cli, code=1)["sound"][0]
    assert (home / "mlflow.db").read_bytes() == junk


@pytest.mark.slow
def test_an_empty_file_for_a_store_is_filled_again(delivered, home):
    (home / "mlflow.db").write_bytes(b"")
    finish(start("sync"))  # this process holds the old file open
    with closing(sqlite3.connect(home / "mlflow.db")) as store:
        arrived = dict(store.execute("SELECT run_uuid, status FROM runs"))
    assert len(arrived) == 4
    assert {arrived[run_id_of(run)] for run in RunRecord.read(delivered).family()} == {"FINISHED"}
