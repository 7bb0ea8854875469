import os
import sys
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest

import rltrack
from rltrack import InputError
from rltrack.commands.job import CommandJob
from rltrack.config.resolve import resolve_command
from rltrack.config.settings import from_values
from rltrack.storage.record import RunRecord
from rltrack.tracking.writer import RunWriter
from support import subprocess_env
from support.processes import finish, start


def train(command, **config):
    return rltrack.train(command=command, **({"loggers": []} | config))


def test_a_script_becomes_a_run_in_mlflow(script, mlflow, starts, cli, home):
    text, secret = "two words; 'quoted' $HOME \"too\"", "hunter2hunter2"
    command = f"{script} --steps {{steps}} --out {{dir}} --env-id CartPole-v1 {{text}}"
    run = rltrack.train(
        command=f"{command} --api-key {secret}",
        params={"text": text},
        steps=2000,
        seeds=3,
        name="a",
    )

    assert starts()[0]["others"] == [text, "--api-key", secret]
    [seed] = run.as_json()["runs"]
    assert (seed["status"], seed["steps"], seed["episodes"]) == ("FINISHED", 2000, 200)
    assert run.score == seed["final_return"] == 1505 + 3  # of the last 100 episodes
    assert seed["solved"] == {"episode": 100, "step": 1000}
    losses = mlflow.get_metric_history(run.run_id, "losses/value_loss")
    assert [one.step for one in losses] == list(range(10, 2001, 10))
    logged = mlflow.get_run(run.run_id).data
    assert (logged.metrics["score"], logged.params["env.id"]) == (1508, "CartPole-v1")
    saved = {one.path for one in mlflow.list_artifacts(run.run_id, "artifacts")}
    assert saved == {"artifacts/model.pt", "artifacts/episode-0.mp4"}
    assert (run.folder / "videos/final.mp4").read_bytes() == b"frames"
    assert "training\n100%\n" in (run.folder / "run.log").read_text()
    assert (run.folder / "code/0/script.py").exists()
    files = (path for path in home.rglob("*") if path.is_file())
    assert [path.name for path in files if secret.encode() in path.read_bytes()] == ["secrets.json"]
    assert "training episodes" in cli("runs", "a").output
    assert "no state" in cli("resume", "a", "--steps", "4000", code=2).output
    assert "no state" in cli("train", "--fork", "a", code=2).output


@pytest.mark.slow
def test_a_script_does_not_wait_for_torch(script):
    process = start("train", "--command", script, env=subprocess_env() | {"PYTHONVERBOSE": "1"})
    assert "import 'torch" not in finish(process)[1]


@pytest.mark.parametrize("log", ["events", "monitor", "brief"])
def test_older_logs_in_the_working_folder_are_left_out(script, log):
    first = train(f"{script} --log {log} --quality 5")
    second = train(f"{script} --log {log} --append")
    assert (first.score, second.score) == ((1000, 200) if log == "brief" else (525, 105))
    assert second.as_json()["runs"][0]["steps"] == 200


def test_a_copy_of_another_runs_episodes_is_not_its_log(script):
    """MLflow makes those while a script runs, in a home that is in the working folder."""
    source = Path("script.py").read_text()
    Path("script.py").write_text(source.replace("0.monitor.csv", "episodes.monitor.csv"))
    assert "logged no scalars" in train(f"{script} --log monitor").as_json()["error"]


def test_a_log_that_is_written_again_alike_is_read(script):
    assert [train(f"{script} --log progress").score for _ in range(2)] == [200, 200]


def test_unusual_returns_are_listed_and_can_be_chosen(script):
    failed = train(f"{script} --tag my/points").as_json()
    assert "losses/value_loss, my/points" in failed["error"]
    assert "--returns" in failed["error"]
    assert train(f"{script} --tag my/points", returns="my/points").score == 105


@pytest.mark.parametrize(
    ("more", "config", "expected"),
    [
        (
            "--fault exit",
            {},
            "(exit code 1). Its last output: ValueError: the simulator is on fire",
        ),
        ("--fault nan", {}, "Diverged: charts/episodic_return is nan at step 110"),
        ("--fault loss", {}, "Diverged: losses/value_loss is nan at step 110"),
        ("--log none", {}, "logged no scalars. Its last output: 100%"),
        ("--fault hang", {"timeout": 0.3}, "past its timeout"),
    ],
)
def test_a_fault_fails_the_seed_and_says_why(script, more, config, expected):
    run = train(f"{script} {more}", **config)
    assert (run.status, run.score) == ("FAILED", None)
    assert expected in run.as_json()["error"].splitlines()[-1]


@pytest.mark.slow
def test_a_script_that_hangs_is_ended_with_its_helpers(script):
    error = train(f"{script} --fault hang", hang_timeout=5).as_json()["error"]
    assert error.endswith("silent for 5 seconds. Its last output: waiting for a simulator")
    assert not any(psutil.pid_exists(int(pid)) for pid in Path("pids").read_text().split())


def test_a_module_is_stored_and_its_edits_are_noticed(script, monkeypatch):
    monkeypatch.setattr("rltrack.experiments.train.run_seeds", lambda _, pool: pool.close())
    Path("own").mkdir()
    Path("own/__main__.py").write_text("from . import value\n" + Path("script.py").read_text())
    Path("own/value.py").write_text("")
    run = train(script.replace("script.py", "-u -m own") + " --out {dir}", name="a")
    stored = {path.name for path in (run.folder / "code/0/own").iterdir()}
    assert stored == {"__main__.py", "value.py"}
    Path("own/value.py").write_text("raise SystemExit(1)")
    assert rltrack.train(like="a", stored_code=True).score == run.score > 0
    rltrack.resume("a", seeds="0-1")
    assert "own/value.py changed" in (run.folder / "run.log").read_text()


@pytest.mark.slow
def test_a_resume_starts_a_failed_script_afresh(script):
    source = Path("script.py").read_text()
    Path("script.py").write_text(
        source.replace('"--fault", default=""', '"--fault", default="exit"')
    )
    failed = train(f"{script} --out {{dir}}", name="a")
    Path("script.py").write_text(source.replace("type=float, default=1", "type=float, default=2"))
    run = rltrack.resume("a")
    assert (failed.status, run.status, run.score) == ("FAILED", "FINISHED", 210)
    returns = RunRecord.read(run.folder).metric("charts/episodic_return")
    assert list(returns) == list(range(20, 401, 20))
    assert rltrack.train(like="a", stored_code=True).status == "FAILED"


@pytest.mark.slow
def test_a_command_from_an_archive_needs_trust(script, cli, tmp_path, starts):
    train(f"{script} --fault exit", name="a")
    cli("pack", "a", "-o", "a.zip")
    other = tmp_path / "other"
    rltrack.import_("a.zip", home=other)
    for attempt in (
        lambda: rltrack.resume("a", home=other),
        lambda: rltrack.train(like="a", home=other),
        lambda: rltrack.train(other / "runs/a/config.yaml", home=other),
    ):
        with pytest.raises(InputError, match=r"command: runs .*script\.py"):
            attempt()
    assert len(starts()) == 1
    rltrack.resume("a", home=other, trust=True)
    assert len(starts()) == 2


@pytest.mark.slow
def test_a_script_that_tracks_itself_joins_the_run(no_plots, home, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", subprocess_env()["PYTHONPATH"])
    Path("mine.py").write_text(
        "import gymnasium, rltrack\n"
        "env = rltrack.track(gymnasium.make('MountainCar-v0'), 'mine', params={'lr': 1})\n"
        "for episode in range(3):\n"
        "    env.reset()\n"
        "    while not env.step(1)[3]: pass\n"
        "    env.log_metrics({'loss': episode})\n"
        "env.log_checkpoint('mine.py')\n"
    )
    run = train([sys.executable, "mine.py"], name="a")
    assert os.listdir(home / "runs") == ["a"]  # noqa: PTH208
    assert (run.score, list(run.episodes()["step"])) == (-200, [200, 400, 600])
    assert RunRecord.read(run.folder).metric("loss").to_dict() == {200: 0, 400: 1, 600: 2}
    assert (run.folder / "checkpoints/mine.py").exists()


@pytest.mark.posix
@pytest.mark.parametrize("how", ["os.symlink", "shutil.copy", "shutil.move"])
def test_a_log_in_two_places_counts_once(script, how):
    """W&B links each event file into its own folder."""
    with Path("script.py").open("a") as file:
        file.write(
            "import shutil\n"
            "[log] = args.out.absolute().glob('events*')\n"
            "os.mkdir('wandb')\n"
            f"{how}(log, 'wandb/' + log.name)\n"
        )
    run = train(f"{script} --steps 1100")
    assert (run.as_json()["runs"][0]["episodes"], run.score) == (110, 605)


def test_a_second_writer_for_evaluations_stays_out_of_the_training_returns(script):
    with Path("script.py").open("a") as file:
        file.write(
            "args.out /= 'eval'\n"
            "args.out.mkdir()\n"
            "socket.gethostname = str  # two writers never give their files one name\n"
            "write_event(200, 'charts/episodic_return', 1000)\n"
        )
    run = train(f"{script} --out {{dir}}")
    assert run.score == 105
    assert RunRecord.read(run.folder).metric("eval/charts/episodic_return").to_dict() == {200: 1000}


def test_a_script_whose_steps_are_epochs_is_not_pruned_on_its_start(script, tmp_path):
    with Path("script.py").open("a") as file:
        file.write("while not os.path.exists('seen'): time.sleep(0.01)\n")
    config = resolve_command(from_values({"command": script, "steps": 3, "timeout": 120}, ""))
    about = {"title": "a", "kind": "seed", "total_steps": 3, "tags": {}, "is_alone": True}
    job = CommandJob(config=config, folder=tmp_path / "a", **about)
    with patch.object(RunWriter, "warn_once", lambda _, text: Path("seen").write_text(text)):
        result = job.run(lambda _: False)
    assert (result.outcome, result.score) == ("finished", 105)
    assert "far past steps=3" in Path("seen").read_text()
