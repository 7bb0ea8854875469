"""What goes wrong around a study must cost it neither its status nor its score."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import rltrack
from rltrack.storage.journal import Journal
from support.folders import unchanged
from support.ports import free_port
from support.studies import LEVEL, tune

pytestmark = pytest.mark.usefixtures("workers_skip_plots", "no_plots")

# Each file `fault-N` names a stage. Once that has begun, it is spent on an error in training.
ENV_FILE = """
from pathlib import Path
import physics
from support.envs import Dial

class Flaky(Dial):
    def respond(self, action):
        home = Path(__file__).parent / "home"
        for fault in sorted(home.glob("fault-*")) if self.lifetime == 25 else ():
            if list(home.glob(f"runs/*/{fault.read_text()}-*")):
                fault.unlink()
                raise ConnectionError("the simulator is away")
        return super().respond(action)
""".lstrip()
SMALL = {"seeds": 0, "tune.trials": 2}
CONFIRMED = SMALL | {"tune.confirm": {"top": 1, "n_seeds": 1, "n_test_seeds": 1}, LEVEL: 0}


@pytest.fixture(autouse=True)
def own_physics(tmp_path, monkeypatch):
    """So that no test imports another's module of that name."""
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("physics", None)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return tmp_path_factory.mktemp("archive") / "home"


@pytest.fixture
def finished(archive, home):
    """The folder of a finished study called `done`, which is trained once for all tests."""
    if archive.exists():
        shutil.copytree(archive, home)
    else:
        tune(name="done", **SMALL)
        shutil.copytree(home, archive)
    return home / "runs/done"


def flaky_study(home, *faults, **config):
    """Each fault is the stage in which the env raises one more time."""
    Path("flaky.py").write_text(ENV_FILE)
    Path("physics.py").write_text("GRAVITY = 1")
    home.mkdir()
    for number, stage in enumerate(faults):
        (home / f"fault-{number}").write_text(stage)
    return tune(env="./flaky.py:Flaky", name="flaky", **config)


def overwrite(path, start, size):
    content = bytearray(path.read_bytes())
    content[start : start + size] = b"?" * size
    path.write_bytes(content)


HARMS = {
    "missing": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "no database": lambda path: overwrite(path, 0, 100),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:20_000]),
    "a page": lambda path: overwrite(path, path.stat().st_size - 4096, 4096),
}


@pytest.mark.slow
@pytest.mark.parametrize("harm", HARMS)
def test_a_study_whose_database_is_harmed_stays_finished(harm, finished, home, cli):
    HARMS[harm](home / "optuna.db")
    with unchanged(home):
        error = cli("resume", "done", "--trials=3", code=2).stderr
        assert cli("resume", "done", "--json").data["status"] == "FINISHED"
    assert "optuna.db" in error
    assert "Nothing was changed" in error


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer_changes_nothing(finished, home):
    with unchanged(home), pytest.raises(rltrack.InputError, match="Cannot reach the scheduler"):
        rltrack.resume("done", trials=3, scheduler=f"nonsense://127.0.0.1:{free_port()}")


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_the_coordinator_is_named_and_the_study_resumes(finished, cli):
    (finished / "run.log").unlink()
    (finished / "run.log").symlink_to("/dev/full")
    error = cli("resume", "done", "--trials=3", code=1).stderr
    assert error.splitlines() == [
        "Failed: The disk is full. Free some space, then resume.",
        "Continue with: rltrack resume done",
    ]
    (finished / "run.log").unlink()
    resumed = rltrack.resume("done")
    assert (resumed.status, resumed.trials.state.tolist()) == ("FINISHED", ["COMPLETE"] * 3)


@pytest.mark.slow
def test_a_passing_error_costs_neither_a_candidate_nor_the_score(home):
    result = flaky_study(home, "confirm", "test", **CONFIRMED)
    assert not list(home.glob("fault-*"))
    assert result.winner["number"] == 1
    for key in ("confirm_value", "test_value", "difference"):
        assert result.winner[key] == pytest.approx(5 * result.trials[LEVEL][1])


@pytest.mark.slow
def test_a_lasting_error_in_the_test_fails_the_study_until_it_is_resumed(home, cli):
    with pytest.raises(rltrack.RunFailedError, match="no score yet"):
        flaky_study(home, *["test"] * 3, **CONFIRMED, steps=80)
    assert cli("runs", "flaky", "--json").data["status"] == "FAILED"

    # 0.1.0 left such a study finished.
    folder = home / "runs/flaky"
    record = json.loads((folder / "record.json").read_text())
    record["status"] = "FINISHED"
    record["summary"] |= {
        "winner": {"test_seeds": [2], "test_value": None},
        "representative": "test-trial-1",
    }
    (folder / "record.json").write_text(json.dumps(record))
    shutil.rmtree(folder / "test-trial-1/state")
    Path("physics.py").write_text("GRAVITY = 2")

    resumed = rltrack.resume("flaky")
    assert resumed.winner["test_value"] == pytest.approx(5 * resumed.trials[LEVEL][1])
    assert "has lost its checkpoint" in (folder / "test-trial-1/run.log").read_text()
    assert "not exact: physics.py changed" in (folder / "run.log").read_text()
    tags = [event.get("tags") for event, _ in Journal(folder).read()]
    assert {"rltrack.inexact_resume": "physics.py changed"} in tags
