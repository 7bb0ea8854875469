"""What this machine has: versions, a compiler, MLflow and devices."""

import platform
import subprocess
from collections.abc import Iterator
from pathlib import Path

import torch

from rltrack.checkup.finding import Finding, examine
from rltrack.engines import torch_internals
from rltrack.engines.devices import n_cores, usable_gpus, why_unusable
from rltrack.store.mlflow_store import MlflowStore, external_uri
from rltrack.tracking.provenance import versions


def survey(scratch: Path) -> Iterator[Finding]:
    installed = ", ".join(f"{name} {number}" for name, number in versions().items())
    yield Finding("versions", "ok", f"{installed}, on {platform.platform()}")
    if torch_internals.has_cpp_compiler():
        yield examine("compiler", _compiler, "Reinstall it, or name another in CXX.")
    else:
        advice = "Graphs run uncompiled on the CPU, which is slow. Install g++, or name one in CXX."
        name = torch_internals.cpp_compiler()
        yield Finding("compiler", "warning", f"{name} was not found. {advice}")
    advice = (
        "Start the server, or correct MLFLOW_TRACKING_URI. Runs keep their logs until it answers."
        if external_uri(scratch)
        else "Reinstall it: pip install --force-reinstall mlflow"
    )
    yield examine("mlflow", lambda: _mlflow(scratch), advice)
    yield Finding("cpu", "ok", f"{n_cores()} cores, {torch.backends.cpu.get_cpu_capability()}")
    yield from _gpus()


def _compiler() -> str:
    command = [torch_internals.cpp_compiler(), "--version"]
    return subprocess.check_output(command, text=True, timeout=30).partition("\n")[0]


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
