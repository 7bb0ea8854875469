"""A real Slurm of one node, in namespaces of its own: it has loopback only, and dies as a whole."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from support import subprocess_env
from support.processes import wait_until

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
MessageTimeout=60
KillWait=120
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=localhost Default=YES
PartitionName=closed Nodes=localhost State=DOWN
"""

# Without a second address, the daemons cannot resolve the first.
START = """
hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
munged -F -f --key-file=munge.key --socket="$PWD/munge.socket" --pid-file=munge.pid \
    --seed-file=munge.seed &
until [ -S munge.socket ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N localhost &
wait
"""
UNSHARE = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
PROGRAMS = ("unshare", "nsenter", "ip", "ss", "munged", "slurmctld", "slurmd", "sbatch")


class Slurm:
    def __init__(self, pid, config):
        self._enter = ["nsenter", f"--target={pid}", "--net", "--uts"]
        self._variables = {"SLURM_CONF": str(config)}
        self.processes = []

    def start(self, *command):
        process = subprocess.Popen(
            [*self._enter, *map(str, command)],
            env=subprocess_env() | self._variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.processes.append(process)
        return process

    def rltrack(self, *arguments):
        return self.start(sys.executable, "-m", "rltrack", *arguments)

    def run(self, *command):
        stdout, stderr = (process := self.start(*command)).communicate()
        assert process.returncode == 0, stderr
        return stdout

    def jobs(self, states="all"):
        """The ids of those in that state. `all` leaves out those that have ended."""
        chosen = [] if states == "all" else [f"--states={states}"]
        time.sleep(0.5)  # tests ask in a loop
        return self.run("squeue", "-ah", "--format=%i", *chosen).split()


@contextmanager
def running_slurm():
    if not all(map(shutil.which, PROGRAMS)) or os.getuid():
        pytest.skip("Needs Slurm, munge and iproute2, and root.")
    if subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode:
        pytest.skip("Needs a network namespace.")
    with TemporaryDirectory(prefix="slurm-") as name:  # a socket's path must be short
        folder = Path(name)
        for inner in ("state", "spool"):
            (folder / inner).mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        (config := folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        with (folder / "daemons.log").open("w") as log:
            daemons = subprocess.Popen(
                [*UNSHARE, "sh", "-c", START],
                cwd=folder,
                env=os.environ | {"SLURM_CONF": str(config)},
                stdout=log,
                stderr=log,
            )
        slurm = Slurm(daemons.pid, config)
        try:
            wait_until((folder / "slurmd.pid").exists, daemons)  # by when it has its namespace
            wait_until(lambda: "idle" in slurm.start("sinfo").communicate()[0], daemons)
            yield slurm
        finally:
            for process in [*slurm.processes, daemons]:
                process.kill()
                process.wait()
