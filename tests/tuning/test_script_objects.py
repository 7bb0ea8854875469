"""What a script defines reaches workers, a cluster, subprocess envs and the process that films."""

import shutil
import subprocess
import sys
from dataclasses import replace
from queue import SimpleQueue

import pytest

from rltrack.config.user_code import pack
from rltrack.execution import transfer
from rltrack.execution.worker import Submission, WorkerProcess
from rltrack.storage.record import RunRecord
from rltrack.training.job import TrainingJob
from support import QUICK, config_of, subprocess_env
from support.envs import Dial
from support.studies import DIAL_STUDY

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workers_skip_plots")]

DEFINITIONS = f"""
import dataclasses, os, gymnasium, numpy as np, optuna, pandas as pd, rltrack
from support.envs import Dial

class Priced(Dial):
    def __init__(self, prices, level=1):
        super().__init__(level=level * float(prices.close.sum()))

    def render(self):
        open("renderers", "a").write(f"{{os.getpid()}} ")
        return np.zeros((16, 16, 3), np.uint8)

@dataclasses.dataclass
class Note:
    step: int

class Diary(rltrack.Callback):
    class Config(rltrack.Options):
        weight: float = rltrack.option(1.0, "Logged")

    def on_start(self, run):
        self.notes = [Note(0)]

    def on_end(self, run):
        run.log({{"mine/weight": self.config.weight}})

class Mine(rltrack.component("agent", "dqn")):
    pass

gymnasium.register("Priced-v0", Priced)
prices = pd.DataFrame({{"close": [1.0, 2.0]}})
make = lambda level: gymnasium.make("Priced-v0", prices=prices, level=level)
score = lambda seed: seed.final_return * seed.last("mine/weight")
grid = lambda seed: optuna.samplers.RandomSampler(seed)
config = {DIAL_STUDY} | {{
    "seeds": 0,
    "tune.trials": 2,
    "tune.space": {{"env.kwargs.level": "uniform(0, 2)"}},
}}
"""


def run_script(folder, text):
    (folder / "script.py").write_text(DEFINITIONS + text)
    ended = subprocess.run(
        [sys.executable, "script.py"], env=subprocess_env(), capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return ended


def values_of(home, name, count):
    trials = [RunRecord.read(home / f"runs/{name}/trial-{n}/seed-0") for n in range(count)]
    return [one.summary.final_return / one.info.params["env.kwargs.level"] for one in trials]


def test_a_scripts_study_runs_on_workers_and_resumes_when_it_is_run_again(tmp_path, home):
    run_script(
        tmp_path,
        """
config |= {"tune.workers": 2, "tune.objective": score, "tune.sampler": grid}
study = rltrack.tune(Mine, make, name="s", callbacks=[{"name": Diary, "weight": 2}], **config)
assert np.allclose(study.trials.value, 30 * study.trials["env.kwargs.level"]), study.trials
""",
    )
    files = [path for path in home.rglob("*") if path.is_file()]
    assert not [path for path in files if b"cloudpickle.cloudpickle" in path.read_bytes()]
    again = run_script(tmp_path, "rltrack.resume('s', trials=3, workers=1)")
    assert "not exact" not in again.stderr + (home / "runs/s/run.log").read_text()
    assert values_of(home, "s", 3) == pytest.approx([15] * 3)


def test_a_registered_env_and_its_frame_reach_a_cluster_a_subprocess_and_the_film(tmp_path, home):
    run_script(
        tmp_path,
        """
from distributed import LocalCluster
config |= {"env.kwargs.prices": prices, "env.subprocesses": True, "video.episodes": 1}
with LocalCluster(
    host="127.0.0.1", dashboard_address=None, worker_dashboard_address=None, protocol="tcp://",
    n_workers=1, threads_per_worker=1, processes=False, local_directory="scratch",
) as cluster:
    config |= {"tune.scheduler": cluster.scheduler_address, "tune.trials": 1}
    rltrack.tune(Mine, "Priced-v0", name="s", **config)
""",
    )
    assert values_of(home, "s", 1) == pytest.approx([15])
    assert (home / "runs/s/trial-0/seed-0/videos/final.mp4").exists()


def test_the_modules_that_an_object_uses_go_to_a_machine_that_lacks_them(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/my_levels.py").write_text("LEVEL = 4")
    (tmp_path / "watch.py").write_text("import rltrack\nclass Watch(rltrack.Callback): pass")
    monkeypatch.syspath_prepend(tmp_path / "code")
    levels = __import__("my_levels")
    config = config_of(
        "dqn", lambda: Dial(level=levels.LEVEL), steps=5, callbacks=["./watch.py:Watch"], **QUICK
    )
    user_code = pack(config)
    folder = tmp_path / "home/runs/a"
    job = TrainingJob(config=config, folder=folder, title="a", kind="seed", total_steps=5, tags={})
    copies = transfer.unpack_sources(
        transfer.gather_sources(job.user_modules(), user_code.folders), tmp_path / "far"
    )
    shutil.rmtree(tmp_path / "code")
    (tmp_path / "watch.py").unlink()
    del sys.modules["my_levels"]

    worker = WorkerProcess(SimpleQueue(), {})
    try:
        worker.submit([Submission(job, False, replace(user_code, copies=copies))])
        assert worker.inbox.get().news.error is None
    finally:
        worker.kill()
    assert RunRecord.read(folder).summary.final_return == 20
