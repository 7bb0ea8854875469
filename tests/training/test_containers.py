"""A container's limits, from files as Linux writes them under either version of cgroups."""

import pytest

from rltrack.training.pool_sizing import default_workers
from support import config_of

proclimits = pytest.importorskip("proclimits", reason="only Linux has cgroups")

V1 = {
    "proc/cgroup": "2:memory:/pod\n1:cpu,cpuacct:/pod",
    "proc/mountinfo": "1 0 0:1 / {0}/memory rw - cgroup cgroup rw,memory\n"
    "2 0 0:2 / {0}/cpu rw - cgroup cgroup rw,cpu,cpuacct",
    "cpu/pod/cpu.cfs_quota_us": "200000",
    "cpu/pod/cpu.cfs_period_us": "100000",
    "cpu/pod/cpuacct.usage": "1",
    "memory/pod/memory.limit_in_bytes": "200000000",
    "memory/pod/memory.soft_limit_in_bytes": "1000",
    "memory/pod/memory.usage_in_bytes": "1000",
    "memory/pod/memory.stat": "total_inactive_file 0\ntotal_dirty 0\ntotal_writeback 0",
}
V2 = {
    "proc/cgroup": "0::/pod",
    "proc/mountinfo": "1 0 0:1 / {0}/all rw - cgroup2 cgroup2 rw",
    "all/cgroup.controllers": "cpu memory",
    "all/pod/cgroup.controllers": "cpu memory",
    "all/pod/cpu.max": "150000 100000",
    "all/pod/cpu.stat": "usage_usec 1",
    "all/pod/memory.max": "200000000",
    "all/pod/memory.low": "1000",
    "all/pod/memory.current": "1000",
    "all/pod/memory.stat": "inactive_file 0\nfile_dirty 0\nfile_writeback 0",
}


@pytest.fixture(params=[V1, V2], ids=["v1", "v2"], autouse=True)
def _pod_on_96_cores(request, monkeypatch, tmp_path):
    for name, text in (request.param | {"online": "0-95"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text.format(tmp_path)}\n")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", tmp_path / "proc/cgroup")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", tmp_path / "proc/mountinfo")
    monkeypatch.setattr("proclimits._cgroup._SYS_CPU_ONLINE", tmp_path / "online")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(96))
    proclimits.clear_cache()
    yield
    proclimits.clear_cache()


def test_a_study_gets_a_worker_for_each_core_of_the_quota():
    assert default_workers(config_of("dqn", "CartPole-v1", device="cpu")) == 2


@pytest.mark.parametrize(("capacity", "code"), [("5M", 2), ("100k", 0)])
def test_the_hard_limit_on_memory_counts_and_the_soft_one_does_not(capacity, code, cli):
    flags = [f"--set=buffer.capacity={capacity}", "--steps=5M", "--dry-run"]
    result = cli("train", "dqn", "CartPole-v1", *flags, code=code)
    assert ("this machine has 0.2 GB. Lower buffer.capacity" in result.stderr) == bool(code)
