import signal

import pytest

import rltrack
from rltrack.storage.record import RunRecord
from support.processes import start, wait_until
from support.studies import LEVEL, tune


@pytest.mark.slow
@pytest.mark.usefixtures("workers_skip_plots")
def test_a_killed_ablation_leaves_its_study_finished(mlflow, cli, monkeypatch):
    for slow in ("log_search_plots", "log_plots", "log_model"):
        monkeypatch.setattr(f"rltrack.tuning.outputs.{slow}", lambda *_: None)
    config = {"loggers": ["mlflow"], "seeds": 0, "steps": 10, "env.kwargs.pause": 0.05}
    study = tune({LEVEL: "uniform(2, 3)"}, name="s", **config, **{"tune.trials": 1})
    before = mlflow.get_run(study.run_id).info
    ablation = start("ablate", "s", "--n-seeds=20")
    wait_until(lambda: any(study.folder.glob("ablate-*/mlflow.json")), ablation)
    ablation.send_signal(signal.SIGKILL)
    ablation.communicate()
    for _ in ("before a sync", "after it"):
        shown = mlflow.get_run(study.run_id).info
        assert rltrack.get("s").status == shown.status == "FINISHED"
        assert shown.end_time == before.end_time
        cli("sync")
    assert RunRecord.read(next(study.folder.glob("ablate-*"))).status == "KILLED"
