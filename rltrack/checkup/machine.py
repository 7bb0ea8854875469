"""What this machine has: versions, a compiler, MLflow and devices."""

import os
import platform
import subprocess
from collections.abc import Iterator
from pathlib import Path

import torch

from rltrack.checkup.finding import Finding, examine
from rltrack.compiling import compiler
from rltrack.engines import torch_internals
from rltrack.engines.devices import n_cores, usable_gpus, why_unusable
from rltrack.store.mlflow_store import MlflowStore, external_uri
from rltrack.tracking.provenance import versions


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
    yield examine("mlflow", lambda: _mlflow(scratch), advice)
    yield Finding("cpu", "ok", f"{n_cores()} cores, {torch.backends.cpu.get_cpu_capability()}")
    yield from _gpus()


def _version(command: list[str]) -> str:
    output = subprocess.check_output([*command, "--version"], text=True, timeout=30)
    return output.partition("\n")[0]


def _mlflow(scratch: Path) -> str:
    MlflowStore(scratch).client.search_experiments(max_results=1)  # a server is only read
    if external_uri(scratch):
        return f"{MlflowStore.destination(scratch)} answers"
    return "a new store opens"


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
