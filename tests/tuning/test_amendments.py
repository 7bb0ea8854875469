"""Changing a study as it is resumed."""

import pytest

import rltrack
from support.studies import LEVEL, tune


@pytest.mark.slow
def test_a_try_keeps_the_total_when_a_wider_range_takes_in_the_untuned_config(no_plots):
    study = tune({LEVEL: "uniform(2, 3)"}, seeds=0, **{"tune.trials": 1})
    wider = {LEVEL: "uniform(0, 3)"}
    study = rltrack.resume(study.name, trials=2, space=wider, tries=[{LEVEL: 0.5}])
    assert list(study.trials[LEVEL])[1:] == [0.5]
    assert "[2/2] Trial 1" in (study.folder / "run.log").read_text()

    study = rltrack.resume(study.name, trials=3)
    assert list(study.trials[LEVEL])[1:] == [0.5, 1]
