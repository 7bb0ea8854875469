import shutil

import optuna
import pytest

import rltrack
from rltrack.integrations.mlflow.reader import find_in_mlflow, run_id_of
from rltrack.integrations.mlflow.store import open_client
from rltrack.storage.record import RunRecord
from rltrack.tuning.search import Search
from support.studies import tune

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workers_skip_plots")]


def test_a_copy_goes_on_from_where_it_was_made_and_shares_nothing(mlflow, home, cli, monkeypatch):
    end = Search._end

    def interrupt_the_second_trial(search, trial, result):
        if trial.number == 1:
            raise KeyboardInterrupt
        end(search, trial, result)

    monkeypatch.setattr("rltrack.tuning.outputs.log_search_plots", lambda *_: None)
    monkeypatch.setattr("rltrack.tuning.outputs.log_model", lambda *_: None)
    with monkeypatch.context() as patch:
        patch.setattr(Search, "_end", interrupt_the_second_trial)
        with pytest.raises(KeyboardInterrupt):
            tune(name="a", seeds=0, loggers=["mlflow"], **{"tune.trials": 2})
    shutil.copytree(home / "runs/a", home / "runs/b")
    (home / "runs/a").rename(home / "runs/renamed")
    run_id = cli("runs", "renamed", "--json").data["run_id"]

    original = rltrack.resume("renamed", trials=3)
    before = original.as_json()
    copy = rltrack.resume("b")
    assert (original.run_id, original.as_json()) == (run_id, before)
    assert copy.trials.equals(original.trials.head(2))

    storage = f"sqlite:///{home}/optuna.db"
    stored = {one.study_name: one.n_trials for one in optuna.get_all_study_summaries(storage)}
    assert stored == {"a": 3, "b": 2}
    ours, theirs = (
        {run_id_of(run) for run in RunRecord.read(study.folder).family()}
        for study in (copy, original)
    )
    assert not ours & theirs
    assert len(mlflow.search_runs([mlflow.get_run(run_id).info.experiment_id])) == 5 + 7

    shutil.copytree(copy.folder, home / "runs/c")
    cli("sync", "c")
    (winner,) = find_in_mlflow(open_client(), "c").seeds()
    assert winner.run_id == run_id_of(RunRecord.read(home / "runs/c").seeds()[0])
