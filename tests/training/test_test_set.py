import pytest
import torch

import rltrack
from support import train, weights_of
from support.studies import DIAL_STUDY

pytestmark = pytest.mark.usefixtures("no_plots")

SMALL = {key: value for key, value in DIAL_STUDY.items() if not key.startswith("tune.")}


def run_with(**test_set):
    variants = {"eval.env_kwargs": {"level": 2}, "eval.test_env_kwargs": test_set}
    return train("dqn", "support.envs:Costly", **SMALL | variants | {"seeds": 0})


def test_the_test_set_is_reported_under_its_own_names_and_changes_nothing_else(cli):
    run, broken = run_with(price=3), run_with(price=float("nan"))
    [row] = run.as_json()["runs"]
    assert (run.score, row["test_set/final_return"], row["test_set/cost"]) == (10, 30, 2)
    assert rltrack.evaluate(run.name, test_set=True).mean == row["test_set/best_return"]
    assert "test_set/final_return: 30" in cli("runs", run.name).output

    assert (broken.status, broken.score) == ("FINISHED", 10)
    assert "on the test set could not be made" in (broken.folder / "run.log").read_text()
    for checkpoint in ("best", "final"):
        torch.testing.assert_close(*(weights_of(one.folder, checkpoint) for one in (run, broken)))
    own, others = (one.metrics().query("~key.str.startswith('time/')") for one in (run, broken))
    columns = ["key", "step", "value"]
    shared = own[~own.key.str.startswith("test_set/")]
    assert shared[columns].to_numpy().tolist() == others[columns].to_numpy().tolist()
