"""Making a trace fast on a CPU, as C++ that is compiled ahead of time and cached."""

import hashlib
import os
import platform
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import TypeAlias

import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor
from torch.fx import GraphModule

from rltrack import interrupts
from rltrack.engines import products, torch_internals, tracing

Runner: TypeAlias = Callable[[], object]
Notify: TypeAlias = Callable[[str], None]

# Batching saves the cost of calls. Once the seeds crowd each other out of the cache, it loses more.
_BYTES_WORTH_BATCHING = 2**18


def build_runner(
    trace: tracing.Trace, active: Tensor, arguments: list[Tensor], title: str, notify: Notify
) -> Runner:
    """A function that runs the trace for the seeds that are `active`, in place on `arguments`."""
    batched = [active, *arguments]
    state_bytes = sum(tensor.nbytes for tensor in trace.example[: len(trace.state)])
    if len(active) > 1 and state_bytes < _BYTES_WORTH_BATCHING:
        return partial(_for_cpu(tracing.batch_over_seeds, trace, batched, title, notify), batched)
    rows = [[tensor[seed] for tensor in arguments] for seed in range(len(active))]
    program = _for_cpu(tracing.for_one_seed, trace, rows[0], title, notify)
    if len(rows) == 1:  # a kernel is called only if some seed is active
        return partial(program, rows[0])
    flags = active.numpy()

    def run_in_turn() -> None:
        for row in compress(rows, flags.tolist()):
            program(row)

    return run_in_turn


def cache_folder() -> Path:
    return Path(os.environ.get("RLTRACK_CACHE") or user_cache_path("rltrack")) / "graphs"


@contextmanager
def compiling(key: str, suffix: str) -> Iterator[Path]:
    """The place in the cache for `key`. Other processes wait, and then find the work done."""
    name = hashlib.sha256(repr((key, _toolchain())).encode()).hexdigest()[:32]
    path = cache_folder() / f"{name}{suffix}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with interrupts.immediate(), FileLock(path.with_suffix(".lock")):
        yield path


def _for_cpu(
    make_graph: Callable[[tracing.Trace, list[Tensor]], GraphModule],
    trace: tracing.Trace,
    arguments: list[Tensor],
    title: str,
    notify: Notify,
) -> Callable[[list[Tensor]], object]:
    if not torch_internals.has_cpp_compiler():
        graph = make_graph(trace, arguments)
        return lambda arguments: graph(*arguments)
    with compiling(repr((trace.key(arguments), torch.get_num_threads())), ".pt2") as path:
        if not _is_intact(path):
            notify(f"Compiling {title}. This is done once, and cached for later runs.")
            unfinished = path.with_suffix(".unfinished.pt2")
            graph = make_graph(trace, arguments)
            torch_internals.compile_package(graph, [t.clone() for t in arguments], unfinished)
            unfinished.replace(path)
    return torch_internals.load_package(path)


def _is_intact(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as package:
            return package.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


@cache
def _toolchain() -> tuple[str, ...]:
    """What else the machine code depends on: torch, the processor, and how we batch and compile."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    modules = (products, tracing, torch_internals)
    sources = (Path(str(module.__file__)).read_text("utf-8") for module in modules)
    return (torch.__version__, platform.machine(), features or platform.processor(), *sources)
