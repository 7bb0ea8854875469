import signal
from pathlib import Path

import pytest
from distributed import LocalCluster

import rltrack
from support import QUICK, quick_flags, train, weights_of
from support.envs import Dial
from support.processes import start, wait_until

DIAL = "support.envs:Dial"
TINY = {"steps": 40, "engine": "eager", "agent.hidden": 4, "agent.learning_starts": 30}
TINY |= {"agent.batch_size": 4, "checkpoint.every": 10}


def labels(cli, *arguments):
    return [one["label"] for one in cli("sweep", *arguments, "--dry-run", "--json").data["cells"]]


def test_an_option_is_varied_only_for_the_agents_that_have_it(cli, home):
    flags = ["--vary=agent.n_epochs=int(1, 2)", "--set=agent.learning_starts=5"]
    assert labels(cli, "dqn,ppo", "CartPole-v1", *flags) == [
        "dqn on CartPole-v1",
        "ppo agent.n_epochs=1 on CartPole-v1",
        "ppo agent.n_epochs=2 on CartPole-v1",
    ]
    assert not home.exists()


def test_a_file_lists_agents_envs_and_values(cli):
    Path("sweep.yaml").write_text(
        "agent: [{name: dqn, gamma: 0.9}]\nenv: [Acrobot-v1]\n"
        "sweep:\n  vary:\n    buffer: choice(uniform, prioritized)\n"
    )
    assert labels(cli, "sweep.yaml") == [
        "dqn agent.gamma=0.9 buffer.name=uniform on Acrobot-v1",
        "dqn agent.gamma=0.9 buffer.name=prioritized on Acrobot-v1",
    ]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--vary=agent.lrr=choice(1, 2)", "Did you mean"),
        ("--vary=agent.lr=log(0.1, 1)", "needs each value listed"),
        ("--vary=agent.lr", "is not a range"),
        ("--vary=seeds=choice(1, 2)", "cannot be varied"),
        ("--set=sweep.worker=2", "Did you mean"),
        ("--noise=ou", "No cell of this sweep can be trained"),
    ],
)
def test_a_wrong_request_creates_nothing(cli, home, flag, message):
    assert message in cli("sweep", "dqn", "CartPole-v1", flag, code=2).stderr
    assert not home.exists()


@pytest.mark.slow
@pytest.mark.usefixtures("workers_skip_plots")
def test_a_failed_cell_stops_no_other_and_a_resume_tries_it_again(cli, mlflow, tmp_path):
    flags = quick_flags(**TINY, loggers="mlflow", **{"env.kwargs.once": tmp_path / "once"})
    flags += ["--vary=env.kwargs.fault=choice(raise, null)", "--vary=agent.lr=choice(0.1, 0.2)"]
    flags += ["--seeds=0-1", "--workers=1", "--name=s", "--json"]
    data = cli("sweep", "dqn", DIAL, *flags, code=1).data
    assert [(cell["status"], cell["score"]) for cell in data["cells"]] == [
        ("FAILED", None),
        *[("FINISHED", 5)] * 3,
    ]
    assert "the motor is on fire" in cli("runs", "s").stdout
    data = cli("resume", "s", "--json").data
    assert (data["status"], {cell["score"] for cell in data["cells"]}) == ("FINISHED", {5})
    tags = mlflow.get_run(data["cells"][3]["run_id"]).data.tags
    assert tags["mlflow.parentRunId"] == data["run_id"]
    groups = rltrack.compare("s").groups
    assert groups["name"].tolist() == ["dqn agent.lr=0.1", "dqn agent.lr=0.2"] * 2
    assert groups["env"].nunique() == 2
    found = rltrack.runs("s/*", where="agent.lr>0.15")
    assert found["name"].tolist() == ["s/cell-1", "s/cell-3"]
    assert mlflow.get_run(data["cells"][3]["run_id"]).data.metrics["score"] == 5
    assert "s/cell-0" in cli("eval", "s", code=2).stderr
    cli("pack", "s", "-o", "s.zip")
    cli("import", "s.zip", "--name=t")
    assert rltrack.compare("s", "t").groups["name"][0] == "s: dqn agent.lr=0.1"
    assert cli("runs", "--agent=dqn", "--json").data["runs"][0]["kind"] == "sweep"


@pytest.mark.slow
@pytest.mark.usefixtures("workers_skip_plots", "no_plots")
def test_a_killed_sweep_ends_on_a_cluster_as_plain_runs_do(home, tmp_path):
    flags = quick_flags(**TINY, **{"env.kwargs.pause": 0.02})
    sweep = start("sweep", "dqn,ddqn", DIAL, *flags, "--workers=1", "--name=s")
    wait_until(lambda: list(home.glob("runs/s/cell-0/state/*.pt")), sweep)
    sweep.send_signal(signal.SIGKILL)
    sweep.communicate()
    assert rltrack.get("s").cells["status"].tolist() == ["KILLED", "WAITING"]
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    workers = {"n_workers": 1, "threads_per_worker": 1, "processes": True}
    with LocalCluster(**loopback, **workers, local_directory=tmp_path / "scratch") as cluster:
        assert rltrack.resume("s", scheduler=cluster.scheduler_address).status == "FINISHED"
    for number, agent in enumerate(["dqn", "ddqn"]):
        ours = weights_of(home / f"runs/s/cell-{number}/seed-0")
        theirs = weights_of(train(agent, DIAL, **TINY).folder)
        assert all(ours[key].equal(theirs[key]) for key in ours)


@pytest.mark.slow
@pytest.mark.usefixtures("workers_skip_plots")
def test_envs_may_be_objects():
    def generous():
        return Dial(level=3)

    result = rltrack.sweep("dqn", [Dial, generous], workers=1, **QUICK, **TINY)
    assert result.cells["score"].tolist() == [5, 15]
