import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from distributed import LocalCluster

import rltrack
from rltrack.storage.record import RunRecord
from support.processes import finish, start, wait_until

pytestmark = pytest.mark.slow


def hanging():
    pids = map(int, Path("pids").read_text().split() if Path("pids").exists() else ())
    alive = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            alive += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return alive


def seeds_of(command, **config):
    run = rltrack.train(command=command, seeds="0-3", workers=2, loggers=[], **config)
    return run.as_json()["runs"]


@pytest.mark.parametrize("more", ["", "--log monitor --out runs/{seed} --pause 2"])
def test_each_seed_gets_its_own_points_from_the_working_folder(script, starts, monkeypatch, more):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    seeds = seeds_of(f"{script} {more} --fault exit --faulty-seed 2")
    assert [one["final_return"] for one in seeds] == [105, 106, None, 108]
    assert [one["episodes"] for one in seeds] == [20, 20, 10, 20]
    assert {one["CUDA_VISIBLE_DEVICES"] for one in starts()} == {"4", "6"}
    assert not list(Path("runs").rglob(".*"))


@pytest.mark.parametrize("more", ["--log progress --pause 3", "--log brief"])
def test_logs_that_cannot_be_told_apart_are_refused(script, more):
    for seed in seeds_of(f"{script} {more}")[:2]:
        assert (seed["status"], seed["final_return"]) == ("FAILED", None)
        assert "--log-dir {dir}" in seed["error"]


def test_a_folder_that_is_named_by_the_seed_tells_whose_log_it_is(script):
    seeds = seeds_of(f"{script} --log brief --out runs/{{seed}}")
    assert [one["final_return"] for one in seeds] == [200, 201, 202, 203]


def test_a_race_stops_weak_scripts_and_tests_the_winner(script, cli):
    """The weak ones hang halfway, so the study ends only if they are stopped."""
    command = f"{script} --steps {{steps}} --quality {{q}} --hang-below 4"
    flags = [
        "--set",
        "params.q=5",
        "--steps",
        "400",
        "--trials",
        "4",
        "--workers",
        "1",
        "--try",
        "params.q=9",
        "--name",
        "s",
    ]
    more = ["--set", "tune.confirm={n_seeds: 1, n_test_seeds: 2}", "--set", "loggers=[]"]
    space = ["--space", "params.q=choice(1, 2, 5, 9)"]
    study = cli("tune", "--command", command, *flags, *space, *more, "--json").data

    states = {one["params"]["params.q"]: one["state"] for one in study["trials"]}
    assert states == {5: "COMPLETE", 9: "COMPLETE", 1: "PRUNED", 2: "PRUNED"}
    assert not hanging()
    winner = study["winner"]
    assert winner["test_scores"] == [9 * 205 + seed for seed in winner["test_seeds"]]
    assert winner["difference"] == 4 * 205
    assert study["race"]["runs"] <= 5
    report = (rltrack.get("s").folder / "report.html").read_text()
    assert "final training return" in report
    assert "on test episodes" not in report
    assert rltrack.ablate("s", n_seeds=2, workers=1)["effects"][0]["effect"] == 4 * 205
    again = cli("train", "--from-study", "s", "--seeds", "50", "--json").data
    assert again["score"] == 9 * 205 + 50


def test_a_constraint_on_a_scripts_metric_chooses_the_winner(script):
    tune = {"space": {"params.q": "choice(1, 2, 3)"}, "trials": 3, "confirm": {"top": 0}}
    tune["constraints"] = ["charts/episodic_return<=500"]
    command = f"{script} --quality {{q}}"  # whose length is not known
    study = rltrack.tune(command=command, params={"q": 1}, tune=tune, loggers=[])
    assert (study.winner["params"], study.score) == ({"params.q": 2}, 210)


def test_the_same_command_resumes_and_a_run_takes_more_seeds(script, starts):
    for _ in range(2):
        rltrack.train(command=f"{script} --out {{dir}}", name="a", resume=True, loggers=[])
    assert list(rltrack.resume("a", seeds="0-1").runs["final_return"]) == [105, 106]
    assert [one["seed"] for one in starts()] == [0, 1]


def test_a_pruned_trial_starts_no_more_seeds(script, starts):
    tune = {"space": {"params.q": "choice(1, 5)"}, "workers": 1, "confirm": {"top": 0}}
    Path("rule.py").write_text(
        "import optuna\ndef low(): return optuna.pruners.ThresholdPruner(lower=30)"
    )
    study = rltrack.tune(
        command=f"{script} --steps {{steps}} --quality {{q}} --hang-below 4",
        params={"q": 5},
        steps=200,
        seeds="0-2",
        tune=tune | {"pruner": "./rule.py:low", "trials": 2},
        loggers=[],
    )
    assert list(study.trials["state"]) == ["COMPLETE", "PRUNED"]
    assert [one["seed"] for one in starts()] == [0, 1, 2, 0]


def test_a_sweep_compares_its_cells(script):
    sweep = rltrack.sweep(
        command=f"{script} --quality {{q}} --env-id {{env}}",
        vary={"params.q": [1, 2], "env": ["A", "B"]},
        seeds="0-1",
        loggers=[],
    )
    assert list(sweep.cells["score"]) == [105.5, 105.5, 210.5, 210.5]
    assert sweep.cells["label"][3] == "script.py params.q=2 on B"
    assert "training episodes" in (sweep.folder / "report.html").read_text()


def test_dask_workers_run_a_script(script, tmp_path):
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scratch = tmp_path / "scratch"
    with LocalCluster(n_workers=1, threads_per_worker=2, local_directory=scratch, **loopback) as on:
        command = f"{script} --out {{dir}}"
        run = rltrack.train(
            command=command, seeds="0-1", scheduler=on.scheduler_address, loggers=[]
        )
    assert list(run.runs["final_return"]) == [105, 106]
    assert (run.folder / "seed-1/artifacts/model.pt").read_bytes() == b"weights"


@pytest.mark.posix
@pytest.mark.parametrize("number", ["SIGINT", "SIGKILL"])
def test_no_script_outlives_rltrack_and_a_resume_keeps_what_had_ended(script, starts, home, number):
    command = f"{script} --fault hang --faulty-seed 1"
    flags = ["--seeds", "0-1", "--workers", 1, "--name", "a", "--set", "loggers=[]"]
    process = start("train", "--command", command, *flags)
    wait_until(hanging, process)
    seed = home / "runs/a/seed-1"
    wait_until(lambda: len(RunRecord.read(seed).metric("losses/value_loss")) == 10, process)
    process.send_signal(signal.Signals[number])
    finish(process, 130 if number == "SIGINT" else -9)
    wait_until(lambda: not hanging())

    Path("script.py").write_text(Path("script.py").read_text().replace("    hang()", "    pass"))
    assert list(rltrack.resume("a").runs["final_return"]) == [105, 106]
    assert [one["seed"] for one in starts()] == [0, 1, 1]
    assert len(RunRecord.read(seed).episodes()) == 20
