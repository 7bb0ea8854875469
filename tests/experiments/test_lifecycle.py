"""What every kind of experiment gets from the lifecycle, shown on a new kind."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

import rltrack
from rltrack import InputError, RunFailedError, api
from rltrack.core.references import IMPORTED
from rltrack.experiments.lifecycle import Draft, Experiment, Request
from rltrack.storage.files import write_json
from rltrack.storage.home import Home
from rltrack.storage.manifest import Manifest
from support.studies import LEVEL, tune


class Probe(Experiment):
    config = None

    def prepare(self):
        return True

    def work(self):
        is_locked = self.home.is_held(self.name)
        raise RunFailedError(f"{Path.cwd().name}, {is_locked}, {self.secrets['word']}")


class ProbeRequest(Request):
    @contextmanager
    def check(self, home):
        yield Draft(
            experiment=Probe,
            checked="what would run",
            name="probe",
            stem="",
            manifest=Manifest(kind="run", config={"loggers": [], "env": "os:getcwd"}),
            secrets={"word": "kept"},
            configs=[],
        )


def test_a_dry_run_creates_nothing(home):
    assert api.dry_run(ProbeRequest(target=())) == ("what would run", None)
    assert not home.exists()


def test_a_new_kind_has_its_lock_secrets_working_folder_and_trust(monkeypatch, tmp_path):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with pytest.raises(RunFailedError, match="project, True, kept") as failure:
        api.start(ProbeRequest(target=()))
    assert failure.value.__notes__ == ["Continue with: rltrack resume probe"]

    monkeypatch.chdir(tmp_path)
    probe = Probe("probe", Home())
    with pytest.raises(RunFailedError, match="project, True, kept"):
        probe.resume(stored_code=False, trust=False, objects=None)
    assert Path.cwd() == tmp_path

    write_json(probe.folder / IMPORTED, {})
    with pytest.raises(InputError, match="came in an archive"):
        probe.resume(stored_code=False, trust=False, objects=None)


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots", "workers_skip_plots")
def test_an_ablation_runs_on_stored_code():
    Path("mine").mkdir()
    Path("mine/dial.py").write_text("from support.envs import Dial\nclass Mine(Dial): pass\n")
    config = {"env": "./mine/dial.py:Mine", "seeds": 0, "steps": 10, "tune.trials": 1}
    tune({LEVEL: "uniform(2, 3)"}, name="s", **config)
    shutil.rmtree("mine")
    with pytest.raises(InputError, match="add --stored-code"):
        rltrack.ablate("s", n_seeds=2)
    (effect,) = rltrack.ablate("s", n_seeds=2, stored_code=True)["effects"]
    assert (effect["key"], effect["effect"] > 0) == (LEVEL, True)
