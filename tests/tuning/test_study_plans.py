"""What `tune --dry-run` makes of a request."""

from pathlib import Path

import pytest

SMALL = ["--set=preset=none", "--set=buffer.capacity=500", "--space=agent.lr=log(1e-4,1e-2)"]


@pytest.fixture
def plan(cli):
    def run(*flags, target=("dqn", "CartPole-v1"), code=0):
        result = cli("tune", *target, *SMALL, *flags, "--dry-run", "--json", code=code)
        return result.stderr if code else result.data | {"cost": result.stderr}

    return run


@pytest.mark.parametrize(
    ("flags", "race", "budget", "trials", "cost"),
    [
        ("", True, 60, None, "at most 80 runs of 100,000 steps, or 8,000,000 steps"),
        ("--trials 8", True, None, 8, "about 44 runs"),
        ("--seeds 0-2", False, None, 20, "at most 100 runs of 100,000 steps, or 10,000,000 steps"),
        ("--seeds 0-2 --budget 51", False, 51, 10, "at most 70 runs"),
        ("--seeds 5 --set tune.race=true --budget 9", True, 9, None, "at most 29 runs"),
    ],
)
def test_a_study_races_unless_it_names_seeds_and_says_what_it_costs(
    plan, flags, race, budget, trials, cost
):
    planned = plan(*flags.split())
    tune = planned["tune"]
    assert (tune["race"], tune["budget"], tune["trials"]) == (race, budget, trials)
    assert (tune["sampler"], tune["pruner"]) == (("gp", "race") if race else ("tpe", "median"))
    assert cost in planned["cost"]


def test_a_dry_run_is_a_config_whose_budget_gives_way_to_trials_in_a_flag(cli, plan):
    flags = [*SMALL, "--try=agent.hidden=[8,8],agent.lr=0.5", "--dry-run"]
    text = cli("tune", "dqn", "CartPole-v1,Acrobot-v1", *flags).stdout
    assert "# This study takes at most 100 runs" in text
    Path("again.yaml").write_text(text)
    assert cli("tune", "again.yaml", "--dry-run").stdout == text
    tune = plan("--trials=99", target=["again.yaml"])["tune"]
    assert (tune["budget"], tune["trials"]) == (None, 99)
    assert tune["tries"] == [{"agent.lr": 0.5, "agent.hidden": [8, 8]}]
    assert tune["envs"] == ["CartPole-v1", "Acrobot-v1"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seeds 0-2 --budget 9", "too small: one trial takes 13"),
        ("--seeds 0-2 --set tune.race=true", "Name only the first"),
        ("--seeds 0 --set tune.pruner=race", "is for a race"),
        ("--space agent.gamma=log1m(0.9,1)", "should end below 1"),
        ("--space agent.batch_size=choice(501,502)", "is below agent.batch_size"),
        ("--try agent.lr", "should be like --try"),
        ("--try agent.lrr=1", "--try agent.lrr=1: There is no key agent.lrr"),
        ("--try agent.lr=-1", "greater than 0"),
        ("--try agent.lr=1,agent.lr=2", "given twice"),
        ("--try buffer.alpha=0.5", "no key buffer.alpha"),
        ("--try steps=5", "cannot be searched"),
        ("--try agent.batch_size=501", "is below agent.batch_size"),
        ("--try agent.lr=1 --try agent.lr=2 --trials 2", "no room"),
    ],
)
def test_what_cannot_be_applied_is_refused(plan, flags, message):
    assert message in plan(*flags.split(), code=2)


def test_a_pair_that_clashes_refuses_no_study(cli, caplog):
    ppo = ["tune", "ppo", "CartPole-v1", "--set=preset=none", "--dry-run", "--json"]
    cli(*ppo, "--space=agent.n_steps=choice(16,256)", "--space=agent.batch_size=choice(8,256,9999)")
    assert "some trials will fail. agent.batch_size (9999) is larger" in caplog.text
    own = cli(*ppo, "--set=agent.n_steps=100").data["tune"]["space"]
    assert own["agent.batch_size"] == "choice(32, 64)"
