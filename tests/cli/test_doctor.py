import pytest
import torch

import rltrack
from support.ports import free_port

pytestmark = pytest.mark.usefixtures("no_plots", "workers_skip_plots")


def statuses(result):
    return {one["name"]: one["status"] for one in result.data["checks"]}


@pytest.mark.slow
def test_a_machine_without_a_compiler_works_and_is_told_to_get_one(cli, no_compiler, tmp_path):
    before = set(tmp_path.iterdir())
    result = cli("doctor", "--device", "cpu", "--json")
    found = {name: status for name, status in statuses(result).items() if "cuda" not in name}
    assert found.pop("compiler") == "warning"
    names = ["versions", "mlflow", "cpu", "video", "study", "agreement", "resume", "speed"]
    assert found == dict.fromkeys(names, "ok")
    assert f"torch {torch.__version__.partition('+')[0]}" in result.data["checks"][0]["message"]
    assert set(tmp_path.iterdir()) == before


@pytest.mark.slow
def test_each_failure_gives_its_cause_and_what_to_do(cli, no_compiler, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", "false")
    monkeypatch.setattr("rltrack.engines.cpu.program.Program.bind", lambda *_: lambda: None)
    result = cli("doctor", "--device", "cpu", "--json", code=1)
    failed = {
        one["name"]: one["message"] for one in result.data["checks"] if one["status"] == "failed"
    }
    assert "MLFLOW_TRACKING_URI" in failed["mlflow"]
    assert "ffmpeg exited" in failed["video"]
    assert "the engines disagree" in failed["agreement"]
    assert "--engine eager" in failed["agreement"]
    assert "hunter2" not in result.output


def test_a_device_that_is_not_there_is_refused():
    for name in ("gpu", "cuda:99"):
        with pytest.raises(rltrack.InputError, match="There is no device"):
            rltrack.doctor(name)
