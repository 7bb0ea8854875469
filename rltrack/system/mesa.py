"""Living with Mesa, which draws MuJoCo's frames where there is no screen.

Mesa makes its LLVM visible to the whole process. Triton, which torch imports as it traces, holds
another LLVM, takes Mesa's functions for its own, and dies of a segmentation fault.
"""

import ctypes
import os
import sys
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_OSMESA = "mujoco.osmesa"


def put_off_loading_osmesa() -> None:
    """MuJoCo would load it as it is imported. With this stand-in, the first frame does."""
    stand_in = ModuleType(_OSMESA)

    class GLContext:
        def __new__(cls, *arguments: Any, **keywords: Any) -> Any:
            if sys.modules.get(_OSMESA) is stand_in:
                del sys.modules[_OSMESA]
            return import_module(_OSMESA).GLContext(*arguments, **keywords)

    vars(stand_in)["GLContext"] = GLContext
    sys.modules.setdefault(_OSMESA, stand_in)


def shield_triton() -> None:
    """For a process that must draw as it trains, or whose own code has loaded Mesa already."""
    if sys.platform == "linux":
        sys.meta_path.insert(0, _TritonFinder())


class _TritonFinder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "triton._C.libtriton" or not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _OwnSymbolsFirst(name, spec.origin)
        return spec


class _OwnSymbolsFirst(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        try:
            return super().create_module(spec)
        finally:
            sys.setdlopenflags(flags)
