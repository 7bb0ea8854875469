import pytest

import rltrack
from rltrack.storage.home import Home
from support import train
from support.folders import unchanged
from support.locked import Locked, holders, new_secret
from support.own_env import write_env

pytestmark = pytest.mark.usefixtures("no_plots", "forget_own_modules")

TINY = {"name": "a", "steps": 10, "engine": "eager"}


def test_every_seed_is_scored_on_a_variant_and_that_is_recorded(cli, mlflow):
    run = train("dqn", write_env(pay=1), seeds="0-1", loggers=["mlflow"], **TINY)
    data = cli("eval", "a", "--set=env.kwargs.Bonus=2", "--json").data
    assert [(one["seed"], one["mean"]) for one in data["seeds"]] == [(0, 9), (1, 9)]
    assert rltrack.compare("a", score=data["metric"]).groups["scores"][0] == [9, 9]
    write_env(pay=2)
    rltrack.evaluate("a", env_kwargs={"Bonus": 2})
    for run_id in (run.run_id, *run.runs["run_id"]):
        history = mlflow.get_metric_history(run_id, "variants/Bonus_2/best_return")
        assert [point.value for point in history] == [12]
        assert mlflow.get_run(run_id).info.status == "FINISHED"
    assert rltrack.resume("a", steps=20).score == 6
    assert "env.kwargs" in cli("eval", "a", "--set=agent.lr=1", code=2).stderr


@pytest.mark.slow
def test_every_seed_is_filmed(cli, tmp_path):
    run = train("dqn", write_env(pay=1), seeds="0-1", **TINY, video={"episodes": 1})
    cli("eval", "a", "--set=env.kwargs.Bonus=2", "--video=hard.gif")
    assert (tmp_path / "hard.gif").exists()
    assert (run.folder / "seed-0/variants/Bonus_2/best.gif").exists()
    assert (run.folder / "seed-1/variants/Bonus_2/best.gif").exists()


def test_evaluation_during_training_can_use_a_variant():
    run = train("dqn", write_env(pay=1), **TINY, eval={"env_kwargs": {"Bonus": 2}})
    assert set(run.episodes()["r"]) == {3}
    assert set(run.metrics().query("key == 'eval/return_mean'")["value"]) == {9}
    assert run.score == rltrack.evaluate("a").mean == 9


def test_a_variant_that_cannot_be_made_is_refused_before_training(cli, home):
    flags = ["--set=eval.env_kwargs.bonnus=2"]
    assert "eval.env_kwargs" in cli("train", "dqn", write_env(pay=1), *flags, code=2).stderr
    assert not home.exists()


def test_a_running_run_is_only_scored(caplog):
    run = train("dqn", write_env(pay=1), **TINY)
    with Home().hold("a"), unchanged(run.folder):
        assert rltrack.evaluate("a", env_kwargs={"Bonus": 1}).mean == 6
    assert "not kept with the run" in caplog.text


def test_a_secret_that_is_not_at_hand_can_be_given():
    run = train("dqn", Locked, **TINY, **{"env.kwargs.api_key": new_secret()})
    (run.folder / "secrets.json").unlink()
    assert rltrack.evaluate("a", env_kwargs={"api_key": new_secret()}).data["is_recorded"]
    assert holders(run.folder) == []
