"""What is asked of Slurm. test_slurm.py has a real one."""

import pytest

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
