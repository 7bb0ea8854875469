"""What is asked of Slurm. test_slurm.py has a real one."""

import sys
from unittest.mock import MagicMock, Mock

import pytest

from rltrack import InputError
from rltrack.config.slurm_schema import SlurmConfig
from support import quick_flags

RUN = ["dqn", "support.envs:Dial", *quick_flags(), "--dry-run", "--json"]


def script_of(cli, *flags, command="train"):
    return cli(command, *RUN, "--scheduler=slurm", *flags).data["batch_script"].splitlines()


@pytest.mark.parametrize("command", ["train", "sweep", "tune"])
def test_a_dry_run_shows_the_batch_script_for_gpus_that_are_not_here(cli, home, command):
    keys = {"partition": "[a, b]", "time": "1.5h", "memory": "1.5GB", "gpus": "a100:2"}
    keys |= {"account": "x; rm -r $HOME", "options": "[--qos=long]", "setup": "[module load a]"}
    flags = [f"--set=slurm.{key}={value}" for key, value in keys.items()]
    flags += ["--space=agent.lr=log(1e-4, 1e-2)"] * (command == "tune")
    lines = script_of(cli, *flags, "--set=threads=3", command=command)
    directives = {line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")}
    assert directives >= {
        "--partition=a,b",
        "--time=01:30:00",
        "--mem=1536M",
        "--gres=gpu:a100:2",
        "--cpus-per-task=3",
        "'--account=x; rm -r $HOME'",
        "--qos=long",
    }
    assert lines[-2] == "module load a"
    assert not home.exists()


def test_the_device_and_the_gpus_follow_each_other(cli):
    for option, is_added in {"--qos=gpu": True, "--gpus-per-task=1": False}.items():
        lines = script_of(cli, "--device=cuda", f"--set=slurm.options=[{option}]")
        assert ("#SBATCH --gres=gpu:1" in lines) == is_added
    assert cli("train", *RUN, "--scheduler=slurm", "--set=slurm.gpus=1").data["device"] == "cuda"


@pytest.mark.parametrize("option", ["--gres=lscratch:10", "--qos=a --gres lscratch:10"])
def test_other_resources_do_not_displace_the_gpu(cli, option):
    lines = script_of(cli, "--device=cuda", f"--set=slurm.options=['{option}']")
    assert [line for line in lines if "--gres" in line][-1] == "#SBATCH --gres=gpu:1,lscratch:10"


@pytest.mark.parametrize("key", ["device=[cpu, cuda]", "threads=[1, 4]"])
def test_one_size_of_job_fits_all_cells_and_trials(cli, key):
    flags = [*RUN, "--scheduler=slurm"]
    assert "cannot be varied" in cli("sweep", *flags, f"--vary={key}", code=2).stderr
    choice = key.replace("[", "choice(").replace("]", ")")
    assert "cannot be searched" in cli("tune", *flags, f"--space={choice}", code=2).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Slurm does not run there")
def test_only_a_refusal_of_the_first_job_ends_the_work(tmp_path, monkeypatch):
    from rltrack.execution import slurm

    refusal = InputError("Socket timed out")
    monkeypatch.setattr(slurm.WorkerJob, "submit", Mock(side_effect=[refusal, None, refusal, None]))
    monkeypatch.setattr(slurm, "reasons_to_wait", lambda _: {})  # so each job has ended
    for name in ("_start_scheduler", "Client", "_start_cleaner"):
        monkeypatch.setattr(slurm, name, MagicMock())
    monkeypatch.setattr(slurm.DaskPool, "__init__", lambda *_: None)
    monkeypatch.setattr(slurm.SlurmPool, "_keep_jobs", lambda _: None)
    monkeypatch.setattr(slurm.SlurmPool, "_wanted", 1)
    pool = slurm.SlurmPool(SlurmConfig(cpus=1), 1, tmp_path)
    pool._folder, pool._cluster.scheduler_address = tmp_path, "tls://127.0.0.1:1"
    with pytest.raises(InputError):
        pool._fill_up()
    for running_or_waiting, reason in [(1, "starting"), (0, "Socket timed out"), (1, "starting")]:
        pool._fill_up()
        assert (len(pool._jobs), pool.queue_state().reason) == (running_or_waiting, reason)


def test_the_memory_of_a_login_node_is_no_limit(cli, monkeypatch):
    monkeypatch.setattr("rltrack.training.memory._memory_of", lambda _: 1e8)
    large = "--set=buffer.capacity=1e7"
    assert "this machine has" in cli("train", *RUN, large, code=2).stderr
    assert script_of(cli, large)


def test_a_password_in_the_setup_is_not_shown(cli):
    lines = script_of(cli, "--set=slurm.setup=export https_proxy=http://me:hunter22@proxy")
    assert "https_proxy" in lines[-2]
    assert "hunter22" not in lines[-2]


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("time=90", "like 30m, 4h"),
        ("time='4:00'", "like 30m, 4h"),
        ("memory=16", "like 500M or 16G"),
        ("gpus=many", "a100:1"),
        ('partition="a\\nrm -r ~"', "one line"),
        ("options=[qos=long]", "options of sbatch"),
        ("options=[--array=1-9]", "leave --array to rltrack"),
        ("partiton=a", "Did you mean 'partition'"),
    ],
)
def test_a_value_that_slurm_would_misread_is_refused(cli, setting, complaint):
    flags = ["--scheduler=slurm", f"--set=slurm.{setting}"]
    assert complaint in cli("train", *RUN, *flags, code=2).stderr


def test_work_that_is_meant_for_slurm_does_not_start_here(cli, monkeypatch, home):
    assert "need --scheduler slurm" in cli("train", *RUN, "--set=slurm.gpus=1", code=2).stderr
    assert "Did you mean 'slurm'" in cli("train", *RUN, "--scheduler=slrum", code=2).stderr
    monkeypatch.setenv("PATH", "")
    assert "needs sbatch" in cli("train", *RUN[:-2], "--scheduler=slurm", code=2).stderr
    assert not home.exists()
