"""Against a real Slurm, whose jobs are requeued and cancelled while they train."""

import json
import re
import shlex
import sys
import time
from pathlib import Path

import pytest

import rltrack
from rltrack.storage.queue import QueueState
from support import quick_flags, train
from support.comparing import assert_same_run
from support.processes import finish, wait_until
from support.slurm import running_slurm
from support.studies import study_flags

pytestmark = [pytest.mark.slow, pytest.mark.posix, pytest.mark.usefixtures("no_plots")]

ENV = "support.envs:Braked"
RUN = {"steps": 1000, "checkpoint.every": 20, "eval.every": 500, "agent.learning_starts": 980}
RUN |= {"engine": "eager", "agent.hidden": 4, "seeds": 0}
STUDY = RUN | {"tune.trials": 3, "tune.sampler": "random"}

SCRIPT = """
import os, sys
assert os.environ["SLURM_JOB_ID"]
with open(sys.argv[2] + "/progress.csv", "w") as file:
    print("time/total_timesteps,rollout/ep_rew_mean", f"100,{sys.argv[1]}", sep="\\n", file=file)
"""
STRANGER = """
import sys
from distributed import Client, Security
for protocol, security in (("tcp", None), ("tls", Security.temporary())):
    try:
        Client(f"{protocol}://{sys.argv[1]}", security=security, timeout=2)
    except OSError:
        print("refused")
"""


@pytest.fixture(scope="module")
def slurm():
    with running_slurm() as running:
        yield running


def resumed_from(folder):
    log = (folder / "run.log").read_text() if (folder / "run.log").exists() else ""
    return [int(step) for step in re.findall(r"Resuming from step (\d+)", log)]


def has_checkpoint(folder):
    return any(folder.glob("state/*.pt"))


def test_a_study_outlives_requeued_and_cancelled_workers_and_its_coordinator(
    slurm, home, brake, cli
):
    study = home / "runs/far"
    first = [study / "trial-0", study / "trial-1"]
    flags = study_flags(**STUDY | {"tune.workers": 2})
    cluster = ["--scheduler=slurm", "--set=slurm.time=30m"]
    process = slurm.rltrack("tune", "dqn", ENV, *flags, "--name=far", *cluster)
    wait_until(lambda: all(map(has_checkpoint, first)), process)

    # Beside Slurm's own, the scheduler and each worker listen: with TLS, and with no dashboard.
    ports = re.findall(r"(\S+:\d+) .*python", slurm.run("ss", "-Hltnp"))
    assert len(ports) == 3
    assert all(port.startswith("127.0.0.1:") for port in ports)
    (own,) = re.findall(rf"(\S+:\d+) .*pid={process.pid},", slurm.run("ss", "-Hltnp"))
    assert slurm.run(sys.executable, "-c", STRANGER, own).split() == ["refused"] * 2
    assert [key.stat().st_mode & 0o077 for key in study.glob("slurm/*.pem")] == [0]

    requeued, cancelled = slurm.jobs("running")
    slurm.run("scontrol", "requeue", requeued)
    slurm.run("scancel", cancelled)
    wait_until(lambda: all(map(resumed_from, first)), process)
    assert not {requeued, cancelled} & set(slurm.jobs())

    process.kill()
    finish(process, -9)
    killed_at = time.monotonic()
    wait_until(lambda: not slurm.jobs())
    assert time.monotonic() - killed_at < 120
    assert not list(study.glob("slurm/*.pem"))
    brake.unlink()
    far = json.loads(finish(slurm.rltrack("resume", "far", "--json", "--workers=1"))[0])
    wait_until(lambda: not slurm.jobs())

    near = cli("tune", "dqn", ENV, *flags, "--name=near", "--json").data
    assert [trial["state"] for trial in far["trials"]] == ["COMPLETE"] * 3
    for ours, theirs in zip(far["trials"], near["trials"], strict=True):
        assert (ours["params"], ours["value"]) == (theirs["params"], theirs["value"])
        assert_same_run(*(home / f"runs/{name}/trial-{ours['number']}" for name in ("far", "near")))
    for trial in first:
        after_preemption, after_kill = resumed_from(trial)
        assert 0 < after_preemption <= after_kill
        assert (trial / "seed-0/run.log").read_text().count("Step 0: evaluation") == 1


def test_a_plain_batch_script_survives_a_requeue(slurm, home, brake):
    flags = " ".join(f"'{flag}'" for flag in quick_flags(**RUN))
    command = f"{sys.executable} -m rltrack train dqn {ENV} {flags} --name job --resume"
    Path("job.sh").write_text(f"#!/bin/bash\n#SBATCH --requeue\n{command}\n")
    job, folder = slurm.run("sbatch", "--parsable", "job.sh").strip(), home / "runs/job"
    wait_until(lambda: has_checkpoint(folder))
    slurm.run("scontrol", "requeue", job)
    wait_until(lambda: slurm.jobs("pending") and "KILLED" in (folder / "run.log").read_text())
    brake.unlink()
    time.sleep(1)  # slurmd drops a job that starts in the second in which it was killed
    slurm.run("scontrol", "update", f"job={job}", "StartTime=now")
    wait_until(lambda: not slurm.jobs())

    (step,) = resumed_from(folder)
    assert 0 < step < RUN["steps"]
    assert_same_run(folder, train("dqn", ENV, **RUN).folder)


def test_a_script_is_refused_at_once_or_waits_in_the_queue_or_runs(slurm, home):
    Path("mine.py").write_text(SCRIPT)
    command = ["train", "--command", f"{sys.executable} mine.py {{seed}} {{dir}}", "--seeds=1-2"]
    command += ["--set=loggers=[]", "--name=mine", "--resume", "--scheduler=slurm", "--workers=1"]
    refusal = finish(slurm.rltrack(*command, "--set=slurm.partition=nowhere"), 2)[1]
    assert "Invalid partition name specified" in refusal
    assert not home.exists()

    process = slurm.rltrack(*command, "--set=slurm.partition=closed")
    waiting = QueueState(running=0, waiting=1, reason="PartitionDown")
    wait_until(lambda: QueueState.read(home / "runs/mine") == waiting, process)
    finish(slurm.rltrack("stop", "mine"))
    finish(process, 130)
    wait_until(lambda: not slurm.jobs())

    # What a user writes reaches sbatch as text, whatever a shell would make of it.
    comment = "it's $(touch ran) # 100% \\n"
    options = json.dumps([f"--comment={shlex.quote(comment)}"])
    finish(slurm.rltrack(*command, f"--set=slurm.options={options}"))
    assert rltrack.get("mine").runs["final_return"].tolist() == [1, 2]
    assert comment in slurm.run("squeue", "-h", "--states=all", "--format=%k").splitlines()
    assert not Path("ran").exists()
