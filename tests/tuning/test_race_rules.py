"""The rules of a race, on made-up curves."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from rltrack.tuning.race_rules import Race, Rules, SeedOutcome, smoothed
from support.manual import ROOT

REPLAY = runpy.run_path(str(ROOT / "benchmarks/tuning.py"))


def landscape(seed=0, noise=0.3, n_configs=100):
    """Config N learns its way to a return of quality[N]."""
    rng = np.random.default_rng(seed)
    quality = rng.normal(size=n_configs)
    luck = rng.normal(0, noise, (n_configs, 10, 1)) + rng.normal(0, noise, (n_configs, 10, 10))
    return quality, quality[:, None, None] * np.linspace(0.1, 1, 10) + luck


def finish(race, name, *scores):
    for seed, score in enumerate(scores):
        race.start(name, seed)
        race.end(name, seed, SeedOutcome(1, score, has_failed=score is None))


@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 99))
def test_any_number_of_workers_keeps_to_the_budget_and_repeats_no_run(budget, workers, seed):
    race, rng, names = Race(Rules(budget=budget)), np.random.default_rng(seed), iter(range(999))
    started, paid = [], 0
    for next_run in (lambda: race.has_room() and (next(names), 0), race.next_run):
        running = []
        while True:
            while len(running) < workers and (run := next_run()):
                race.start(*run)
                running.append(run)
                started.append(run)
            if not running:
                break
            run = running.pop(rng.integers(len(running)))
            is_stopped = run[1] == 0 and run[0] and rng.random() < 0.7
            result = SeedOutcome(0.3) if is_stopped else SeedOutcome(1, rng.normal())
            race.end(*run, result)
            paid += result.cost
    assert paid == pytest.approx(race.spent)
    assert paid <= budget + 1e-6
    assert len(set(started)) == len(started)
    assert race.winner()


def test_most_configs_are_stopped_early_and_the_best_get_the_seeds():
    quality, returns = landscape(noise=0)
    race = REPLAY["race"](returns[:, :8], 30)
    entered = [config for config in range(100) if config in race]
    table = race.standings()
    assert 29 < race.spent <= 30
    assert len(entered) > 40 > 3 * len(table)
    assert race.winner().name == quality[entered].argmax()
    n_seeds = [len(one.seeds) for one in table]
    assert n_seeds == sorted(n_seeds, reverse=True)
    assert n_seeds[0] > 2 > n_seeds[-1]


def test_nothing_is_stopped_too_soon_or_on_a_tie():
    race = Race(Rules(budget=None))
    for name in range(9):
        race.start(name, 0)
        assert race.should_continue(name, [(0.1, 0.1), (0.2, 0.1)])
        race.end(name, 0, SeedOutcome(1, 0))
    race.start("poor", 0)
    assert race.should_continue("poor", [(0.1, -1)])
    assert not race.should_continue("poor", [(0.1, -1), (0.2, -1)])


def test_neither_one_lucky_seed_nor_a_config_that_diverges_wins():
    race = Race(Rules(budget=99))
    finish(race, "lucky", 9)
    finish(race, "brittle", 8, 8, 8, None)
    finish(race, "sound", 5, 5, 5)
    assert race.winner().name == "sound"
    assert race.next_run() == ("lucky", 1)


def test_a_tie_goes_to_the_incumbent():
    race = Race(Rules(budget=99), incumbent="untuned")
    for name in ("first", "untuned", "last"):
        finish(race, name, 1)
    assert [one.name for one in race.standings()] == ["untuned", "first", "last"]


def test_without_a_budget_the_race_ends_once_its_leader_is_well_tested():
    race = Race(Rules(budget=None))
    for name in range(4):
        finish(race, name, name)
    while run := race.next_run():
        race.start(*run)
        race.end(*run, SeedOutcome(1, run[0]))
    assert (race.winner().name, race.winner().seeds) == (3, [0, 1, 2, 3, 4])


def test_a_curve_is_judged_by_its_end():
    assert smoothed([(0.5, 0), (1, 9)]) == pytest.approx(8)


def test_the_replay_reads_a_folder_and_racing_beats_both_older_ways(tmp_path):
    returns = landscape()[1]
    returns[::7, :, 4:] = np.nan
    index = pd.MultiIndex.from_product([range(100), range(10)], names=["config", "seed"])
    pd.DataFrame(returns.reshape(-1, 10), index).to_csv(tmp_path / "made_up.returns.csv")
    result = CliRunner().invoke(REPLAY["main"], [str(tmp_path), "--budget=20", "--json"])
    scores = json.loads(result.stdout)
    assert 1 > scores["default"] > max(scores["0.1.0"], scores["zoo"]) > 0.3
