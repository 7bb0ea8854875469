"""Every private or experimental torch name in use, so an upgrade has one place to check."""

import os
import platform
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch
from zipfile import ZipFile

import torch
from torch import Tensor
from torch.fx import GraphModule

from rltrack.engines import products


def record(function: Callable[..., Any], arguments: Sequence[Tensor]) -> GraphModule:
    """The operations that `function` performs on `arguments`, its backward pass included."""
    graph = _make_fx(function, arguments)
    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.replace_all_uses_with(node.args[0])  # vmap has no rule for it, and it is done with
        graph.graph.erase_node(node)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def record_pure(
    function: Callable[..., Any], arguments: Sequence[Tensor], decompose: bool
) -> GraphModule:
    """As `record`, in operations that change nothing in place, so that vmap can batch them.

    `decompose` splits them into basic ones, in the forms that suit a CPU.
    """
    from torch._decomp import core_aten_decompositions

    decompositions: dict[Any, Any] = {}
    if decompose:
        decompositions = dict(core_aten_decompositions().items()) | products.REWRITES
    decompositions[torch.ops.aten.copy.default] = lambda old, new: (
        new.to(old).expand_as(old).clone()
    )
    return _make_fx(torch.func.functionalize(function), arguments, decompositions)


def _make_fx(
    function: Callable[..., Any], arguments: Sequence[Tensor], decompositions: Any = None
) -> GraphModule:
    from torch.fx.experimental import proxy_tensor

    # It would note a fake tensor beside each operation, which takes half its time and is not used.
    with patch.object(proxy_tensor, "extract_val", lambda *_, **__: None):
        return proxy_tensor.make_fx(function, decompositions)(*arguments)


def times_changed(tensor: Tensor) -> int:
    return tensor._version


def draws_randomly(operation: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(operation, "tags", ())


def has_triton() -> bool:
    """Whether Triton is installed, and supports this GPU."""
    from torch.utils._triton import has_triton

    return has_triton()


def fuse(graph: GraphModule, arguments: Sequence[Tensor]) -> Callable[..., object]:
    """The graph as Triton kernels between the matrix products."""
    from torch._inductor import compile

    # By default Inductor times the forms of a sum or a product and keeps the fastest. They round
    # differently, so a run would not repeat.
    settings = {"deterministic": True, "shape_padding": False, "triton.autotune_pointwise": False}
    with warnings.catch_warnings(action="ignore"):
        copies = [tensor.clone() for tensor in arguments]
        program: Any = compile(graph, list(copies), settings)
        program(*copies)  # which builds and loads the kernels
    return program


def has_cpp_compiler() -> bool:
    return shutil.which(cpp_compiler()) is not None


def cpp_compiler() -> str:
    return os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))


def compile_package(graph: GraphModule, arguments: Sequence[Tensor], path: Path) -> None:
    from torch._inductor import aoti_compile_and_package, config

    settings = {
        "compile_threads": 1,
        "cpp.cxx": (cpp_compiler(),),  # torch reads CXX only once, at import
        "cpp.threads": torch.get_num_threads(),
        "cpp.use_decompose_tanh": True,  # through exp, a simpler function
        "pattern_matcher": False,  # it would undo `products`
        "aot_inductor.compile_wrapper_opt_level": "Og",  # builds sooner than O1, and runs as fast
    }
    if platform.machine() == "x86_64":  # any compiler knows AVX, and probing it takes long
        settings["cpp.vec_isa_ok"] = True
    if hasattr(config.aot_inductor, "enable_line_tables"):
        settings["aot_inductor.enable_line_tables"] = False
    # The warnings are torch's, about its own code.
    with warnings.catch_warnings(action="ignore"), _reads_before_writes():
        program = torch.export.export(graph, tuple(arguments))
        aoti_compile_and_package(program, package_path=str(path), inductor_configs=settings)


def _reads_before_writes() -> AbstractContextManager[object]:
    """In fusing loops of unlike shapes, torch 2.11 may overwrite an input before its last read."""
    if torch.__version__ >= "2.12":
        return nullcontext()
    fuses = "torch._inductor.codegen.cpp.CppScheduling._can_fuse_nodes_with_compatible_ranges"
    return patch(fuses, lambda *_: False)


@cache  # a library is never unloaded, so each trial of a study would otherwise add a copy
def load_package(path: Path) -> Callable[[list[Tensor]], Any]:
    # torch's loaders leave their unpacked files behind if the process is killed. The public one
    # also imports Inductor, which takes seconds, and flattens a pytree on each call.
    runner: Any = torch._C._aoti.AOTIModelContainerRunnerCpu
    with ZipFile(path) as package, TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        package.extractall(folder)
        [library] = (file for file in Path(folder).rglob("*") if file.suffix in (".so", ".pyd"))
        n_calls_at_once = 1
        return runner(str(library), n_calls_at_once).run
