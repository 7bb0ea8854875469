"""`rltrack doctor`: what this machine has, and short real runs that show training works on it."""

import os
import platform
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import torch
from torch import Tensor

from rltrack import api
from rltrack.analysis.results import RunResult
from rltrack.engines import torch_internals
from rltrack.engines.devices import choose_device, n_cores, usable_gpus, why_unusable
from rltrack.errors import describe
from rltrack.integrations.mlflow.store import check_store, external_uri
from rltrack.storage.record import RunRecord
from rltrack.system import compiler
from rltrack.tracking.code import versions


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "warning", "failed"]
    message: str
    """What was found and, unless it is ok, what to do."""


class ProblemError(Exception):
    """What a check found wrong."""


def examine(name: str, check: Callable[[], str], advice: str) -> Finding:
    """`check` says what it found, or raises."""
    try:
        return Finding(name, "ok", check())
    except Exception as error:
        problem = str(error) if isinstance(error, ProblemError) else describe(error)
        return Finding(name, "failed", f"{problem.rstrip('.')}. {advice}")


def survey(scratch: Path) -> Iterator[Finding]:
    installed = ", ".join(f"{name} {number}" for name, number in versions().items())
    yield Finding("versions", "ok", f"{installed}, on {platform.platform()}")
    if command := compiler.find_compiler():
        yield examine(
            "compiler", lambda: _version(command), "Reinstall it, or name another in CXX."
        )
    else:
        missing = f"{os.environ['CXX']}, in CXX," if os.environ.get("CXX") else "A C compiler"
        found = f"{missing} was not found, so training on the CPU is slow."
        yield Finding("compiler", "warning", f"{found} {compiler.ADVICE}")
    advice = (
        "Start the server, or correct MLFLOW_TRACKING_URI. Runs keep their logs until it answers."
        if external_uri(scratch)
        else "Reinstall it: pip install --force-reinstall mlflow"
    )
    yield examine("mlflow", lambda: check_store(scratch), advice)
    yield Finding("cpu", "ok", f"{n_cores()} cores, {torch.backends.cpu.get_cpu_capability()}")
    yield from _gpus()


def _version(command: list[str]) -> str:
    output = subprocess.check_output([*command, "--version"], text=True, timeout=30)
    return output.partition("\n")[0]


def _gpus() -> Iterator[Finding]:
    if not torch.cuda.is_available():
        reason = "finds no driver or card" if torch.version.cuda else "is built without CUDA"
        yield Finding("cuda", "ok", f"no GPU: torch {torch.__version__} {reason}")
        return
    for index in range(torch.cuda.device_count()):
        name, card = f"cuda:{index}", torch.cuda.get_device_properties(index)
        found = f"{card.name}, {card.total_memory / 1e9:.0f} GB, CUDA {torch.version.cuda}"
        if index not in usable_gpus():
            yield Finding(name, "warning", why_unusable(index))
        elif not torch_internals.has_triton():
            advice = "Without Triton, updates run unfused. Install the triton that torch asks for."
            yield Finding(name, "warning", f"{found}. {advice}")
        else:
            yield Finding(name, "ok", f"{found}, with Triton")


_WARM_UP, _UPDATES, _TIMED_UPDATES = 64, 16, 2000
# Loose, because Adam turns rounding in a near-zero gradient into a whole step for that weight.
_TOLERANCE = 0.05
# Every run has the same graphs, so that they are compiled once.
_CONFIG = {
    "preset": "none",
    "agent": {"name": "dqn", "hidden": [256, 256], "batch_size": 64, "learning_starts": _WARM_UP},
    "env": "CartPole-v1",
    "noise.decay_steps": _WARM_UP,
    "steps": _WARM_UP + _UPDATES,
    "seeds": 0,
    "engine": "compiled",
    "eval": {"every": 0, "episodes": 1, "test_episodes": 1},
    "video.episodes": 0,
    "loggers": [],
}
_REPORT = "Please report this, with the whole of this output."


def prove(device: str, scratch: Path) -> Iterator[Finding]:
    runs = _Runs(device, scratch)
    otherwise = "--engine eager" if device == "cpu" else "--engine eager or --device cpu"
    advice = f"Until it is fixed, train with {otherwise}. {_REPORT}"
    no_videos = "Reinstall imageio-ffmpeg and pygame-ce, or set video.episodes=0."
    yield examine("video", runs.film, no_videos)
    # Before this process takes the GPU, which in exclusive-process mode would shut its worker out.
    yield examine("study", runs.tune, advice)
    yield examine("agreement", runs.compare_engines, advice)
    yield examine("resume", runs.resume, advice)
    yield examine("speed", runs.time, advice)


@dataclass(frozen=True)
class _Runs:
    device: str
    home: Path

    def film(self) -> str:
        run = self._train(device="cpu", engine="eager", **{"video.episodes": 1})
        if not RunRecord.read(run.folder).file("videos/final.mp4"):
            raise ProblemError(f"no video was made: {_last_warning(run)}")
        return "an episode of CartPole was filmed"

    def compare_engines(self) -> str:
        eager = _final_weights(self._train(engine="eager"))
        gap = float((self._whole - eager).norm() / (eager - _final_weights(self._half)).norm())
        found = f"on {self.device}, the engines differ by {gap:.1e} of the weights' change"
        if not gap < _TOLERANCE:
            raise ProblemError(found)
        return found

    def resume(self) -> str:
        resumed = api.resume(self._half.name, steps=_WARM_UP + _UPDATES, home=self.home)
        assert isinstance(resumed, RunResult)
        if not torch.equal(_final_weights(resumed), self._whole):
            raise ProblemError(f"on {self.device}, a resumed run ends unlike an unbroken one")
        return f"on {self.device}, a resumed run ends bit for bit as an unbroken one"

    def tune(self) -> str:
        search = {"trials": 2, "workers": 1, "confirm": {"top": 0}}
        search |= {"space": {"agent.lr": "log(1e-4, 1e-2)"}}
        study = api.tune(**self._config(tune=search))
        trials = RunRecord.read(study.folder).children()
        for trial in trials:
            if trial.status != "FINISHED":
                raise ProblemError(f"{trial.info.name} is {trial.status}: {trial.error}")
        return f"{len(trials)} trials ran in a worker on {trials[0].summary.device}"

    def time(self) -> str:
        rates = []
        for device in dict.fromkeys([self.device, "cpu"]):
            run = self._train(device=device, steps=_WARM_UP + _TIMED_UPDATES)
            summary = RunRecord.read(run.folder).summary
            rates.append(f"{summary.steps / (summary.seconds or 1):,.0f} on {device}")
        return f"steps a second, of one seed of dqn with 256×256 networks: {', '.join(rates)}"

    @cached_property
    def _whole(self) -> Tensor:
        return _final_weights(self._train())

    @cached_property
    def _half(self) -> RunResult:
        return self._train(steps=_WARM_UP + _UPDATES // 2)

    def _train(self, **changes: Any) -> RunResult:
        config = self._config(**changes)
        run = api.train(**config)
        if run.status != "FINISHED" or run.runs.engine[0] != config["engine"]:
            raise ProblemError(run.runs.error[0] or _last_warning(run))
        return run

    def _config(self, **changes: Any) -> dict[str, Any]:
        return _CONFIG | {"device": self.device, "home": self.home} | changes


def _final_weights(run: RunResult) -> Tensor:
    weights = torch.load(run.folder / "checkpoints/final.pt", weights_only=True)["weights"]
    return torch.cat([tensor.flatten() for tensor in weights.values()])


def _last_warning(run: RunResult) -> str:
    lines = (run.folder / "run.log").read_text("utf-8").splitlines()
    warnings = [line.partition("Warning: ")[2] for line in lines if "Warning: " in line]
    return warnings[-1] if warnings else "its log gives no reason"


def doctor(device: str = "auto") -> list[Finding]:
    """Check that this machine can train, compile, record videos and log.

    It returns a list of findings. Each has a `name`, a `message`, and a `status` of "ok", "warning"
    or "failed". Nothing is written to the home folder or to an MLflow server.

    Args:
        device: The device to try training on. "auto" takes a GPU if there is one.

    Example:
        for finding in rltrack.doctor("cpu"):
            print(finding.name, finding.status, finding.message)
    """
    return list(findings(device))


def findings(device: str) -> Iterator[Finding]:
    chosen = str(choose_device(device))
    with TemporaryDirectory(prefix="rltrack-doctor-", ignore_cleanup_errors=True) as scratch:
        yield from survey(Path(scratch))
        yield from prove(chosen, Path(scratch))
