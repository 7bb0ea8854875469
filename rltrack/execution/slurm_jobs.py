"""A worker's Slurm job, through dask-jobqueue: its batch script, and Slurm's commands."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

from dask_jobqueue.slurm import SLURMJob

from rltrack.config.slurm_schema import SlurmConfig
from rltrack.errors import InputError
from rltrack.redaction import redact

LOGS = "slurm"
"""The folder, in an experiment's, that holds each job's output."""


class WorkerJob(SLURMJob):
    """`label` is the name that all jobs of one coordinator have in Slurm."""

    def __init__(
        self, config: SlurmConfig, folder: Path, label: str, address: str, name: str
    ) -> None:
        logs = str(folder.absolute() / LOGS).replace("%", "%%")
        options = {
            "partition": config.partition,
            "account": config.account,
            "time": config.time,
            "mem": config.memory,
            "output": f"{logs}/%j.log",
        }
        directives = [[f"--{key}={value}"] for key, value in options.items() if value]
        directives += map(shlex.split, config.options)
        if config.gpus:
            directives.append([f"--gres={_with_gpus(directives, config.gpus)}"])
        # dask-jobqueue quotes nothing, so all that a user can write is passed in already quoted.
        super().__init__(
            shlex.quote(address),
            name=name,
            job_name=label,
            cores=1,
            processes=1,
            job_cpu=config.cpus,
            memory="1GB",  # which it demands, and which is skipped with its other defaults
            job_directives_skip=[f"#SBATCH {one}" for one in ("--mem", "-t", "-p", "-A")],
            job_extra_directives=[_directive(words) for words in directives],
            job_script_prologue=config.setup,
            python=f"exec {shlex.quote(sys.executable)} -P",
            worker_command="rltrack.execution.slurm_worker",
            worker_extra_args=["--key", shlex.quote(str(key_file(folder, label)))],
            interface=shlex.quote(config.interface) if config.interface else "",
            death_timeout=60,
        )
        self.submit_command = f"sbatch --job-name={label}"  # which beats SBATCH_JOB_NAME

    def submit(self, *options: str) -> None:
        self.submit_command = shlex.join([*shlex.split(self.submit_command), *options])
        try:
            _wait_for(self.start())
        except RuntimeError as error:
            message = str(error).partition("stderr:\n")[2].strip()
            raise InputError(f"Slurm has refused the job.\n{message}") from None

    def cancel(self) -> None:
        _wait_for(self.close())


def key_file(folder: Path, label: str) -> Path:
    """Hidden, so that no archive holds it."""
    return folder.absolute() / LOGS / f".{label}.pem"


def batch_script(config: SlurmConfig, folder: Path) -> str:
    return redact(WorkerJob(config, folder, "rltrack", "tls://HOST:PORT", "worker").job_script())


def check_slurm(config: SlurmConfig) -> None:
    """Submit a job that cannot start. --test-only would also refuse one that must only wait."""
    if not shutil.which("sbatch"):
        raise InputError("--scheduler slurm needs sbatch. Run this on the cluster's login node.")
    job = WorkerJob(config, Path.cwd(), "rltrack-check", "none", "none")
    job.submit("--hold", "--mail-type=NONE")
    job.cancel()


def controller_host() -> str:
    config = _output_of("scontrol", "show", "config")
    if not (match := re.search(r"^SlurmctldHost\S*\s*=\s*([^\s(]+)(?:\((\S+)\))?", config, re.M)):
        raise InputError("Slurm names no controller. Set slurm.interface, as in ib0.")
    return match[2] or match[1]


def reasons_to_wait(label: str) -> dict[str, str]:
    """By the id of each job that has not ended: why it has no worker yet, if it has none."""
    listing = _output_of("squeue", "-ah", *own_jobs(label), "--states=PD,R,CF,S", "-o", "%i %r")
    reasons = dict(line.split(maxsplit=1) for line in listing.splitlines())
    return {job: "starting" if reason == "None" else reason for job, reason in reasons.items()}


def own_jobs(label: str) -> list[str]:
    """Options for squeue and scancel."""
    return [f"--user={os.getuid()}", f"--name={label}"]


def environment() -> dict[str, str]:
    """Without the user's defaults for squeue and scancel, which could hide our jobs from them."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}


def _output_of(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), check=False)
    if done.returncode:
        raise InputError(f"{command[0]} has failed: {done.stderr.strip()}")
    return done.stdout


def _with_gpus(directives: list[list[str]], gpus: int | str) -> str:
    """sbatch heeds only its last --gres, so ours must hold the user's other resources too."""
    words = [part for line in directives for word in line for part in word.split("=", 1)]
    given = ["", *(value for option, value in pairwise(words) if option == "--gres")][-1]
    others = [one for one in given.split(",") if not re.fullmatch(r"(?i)|none|gpu(:.*)?", one)]
    return ",".join([f"gpu:{gpus}", *others])


def _directive(words: list[str]) -> str:
    """sbatch reads quotes as a shell does, but takes a backslash for an escape inside them too."""
    if any("\n" in word for word in words):
        raise InputError("Slurm cannot use a home folder whose path has a line break.")
    return shlex.join(word.replace("\\", "\\\\") for word in words)


def _wait_for(coroutine: Coroutine[Any, Any, None]) -> None:
    with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has a loop already
        thread.submit(asyncio.run, coroutine).result()
