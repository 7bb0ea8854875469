"""Finding a C compiler, building libraries with it, and caching them for later runs."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import uuid
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
import xxhash
from filelock import FileLock
from platformdirs import user_cache_path

from rltrack.system import interrupts
from rltrack.system.windows import IS_WINDOWS, once_closed


def cache_folder() -> Path:
    return Path(os.environ.get("RLTRACK_CACHE") or user_cache_path("rltrack")).absolute() / "graphs"


@contextmanager
def compiling(key: str, suffix: str) -> Iterator[Path]:
    """The place in the cache for `key`. Other processes wait, and then find the work done."""
    name = f"{hashlib.sha256(key.encode()).hexdigest()[:32]}{suffix}"
    path = writable(cache_folder()) / name
    with interrupts.immediate(), FileLock(path.with_suffix(".lock")):
        yield path


def writable(folder: Path) -> Path:
    """`folder`, made if need be. If it is read-only or full, one that lasts for this process."""
    # On Windows, `tempfile` would try for hours where it is denied access.
    probe = folder / f".{uuid.uuid4().hex}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.write_bytes(b"room")
        once_closed(probe.unlink)
    except OSError:
        with suppress(OSError):  # a full disk leaves it empty
            probe.unlink()
        folder = Path(_temporary_folder().name, folder.name)
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _temporary_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="rltrack-", ignore_cleanup_errors=True)


ADVICE = "Install gcc or clang, or pip install 'rltrack[compiler]'."

_FLAGS = (
    *("-O2", "-g0", "-fPIC", "-shared", "-ftree-vectorize", "-fopenmp-simd", "-ffp-contract=fast"),
    *("-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing", "-fwrapv", "-w"),
)


class CpuTarget(NamedTuple):
    name: str
    lanes: int
    registers: int
    flags: tuple[str, ...] = ()
    zig_cpu: str = "baseline"


_AVX2 = ("-mavx2", "-mfma")
_AVX512 = ("-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw", "-mprefer-vector-width=512")
_PLAIN = CpuTarget("plain C", 4, 16)
_AS_NUMPY = _PLAIN._replace(flags=("-ffp-contract=off",))  # which rounds before it adds
_TARGETS = {
    "AVX512": CpuTarget("AVX-512", 16, 32, (*_AVX2, *_AVX512), "x86_64_v4"),
    "AVX2": CpuTarget("AVX2", 8, 16, _AVX2, "x86_64_v3"),
}


class CompilerError(Exception):
    pass


def find_target() -> CpuTarget:
    """What torch finds, so ATEN_CPU_CAPABILITY lowers it for both."""
    return _TARGETS.get(torch.backends.cpu.get_cpu_capability(), _PLAIN)


def find_compiler() -> list[str] | None:
    """The command in CXX if that is set, or else the first of gcc, clang and zig that works."""
    named = os.environ.get("CXX")
    # Windows always has zig. Its gcc does not align the stack for AVX, so the code would crash.
    usual = [] if IS_WINDOWS else ["gcc", "clang"]
    for name in [named] if named else usual:
        command = [name] if shutil.which(name) else shlex.split(name)
        if command and (path := shutil.which(command[0])) and (named or _works(path)):
            return command
    return [sys.executable, "-m", "ziglang", "cc"] if not named and find_spec("ziglang") else None


def describe() -> str:
    """What decides how the code rounds, besides its source."""
    if not (command := find_compiler()):
        return "traced, without a compiler"
    return f"compiled by {_name(command)} for {find_target().name}"


def command_for(compiler: list[str], target: CpuTarget) -> list[str]:
    processor = [f"-mcpu={target.zig_cpu}"] if _name(compiler) == "zig" else []  # it would guess
    return [*compiler, *_FLAGS, *target.flags, *processor]


def build(
    source: str, compiler: list[str], target: CpuTarget, announce: Callable[[], None]
) -> ctypes.PyDLL:
    """Calls `announce` first if the library is not in the cache."""
    command = command_for(compiler, target)
    with compiling(repr((source, command, platform.machine(), platform.libc_ver())), ".so") as path:
        checksum = path.with_suffix(".checksum")  # loading a damaged library kills the process
        if not (path.exists() and checksum.exists() and checksum.read_bytes() == _digest(path)):
            announce()
            code, unfinished = path.with_suffix(".c"), path.with_suffix(".unfinished.so")
            code.write_text(source, "utf-8")
            arguments = [*command, "-x", "c", str(code), "-o", str(unfinished), "-lm"]
            done = subprocess.run(
                arguments,
                capture_output=True,
                text=True,
                errors="replace",
                env=_variables(compiler),
            )
            if done.returncode:
                errors = [line for line in done.stderr.splitlines() if "error" in line]
                raise CompilerError(f"{shlex.join(compiler)}: {(errors or [done.stderr])[0]}")
            checksum.write_bytes(_digest(unfinished))
            once_closed(unfinished.replace, path)
        # It keeps the GIL: winning that back from a logger's thread takes longer than a call.
        return ctypes.PyDLL(str(path))


def optional_library(package: str, name: str) -> ctypes.PyDLL | None:
    """One of our own C files, for code that has a slower way to the same result."""
    command = find_compiler()
    return _build_file(package, name, tuple(command)) if command else None


class NativeFunction:
    """A function of an `optional_library` that is given the same arrays again and again.

    In C it is `int f(Array *state, Array *arrays, int n_arrays)`. It checks their types and sizes,
    and returns 1 if it leaves the work to its caller. Finding an address takes longer than the
    work, so that is done only for arrays that are new.
    """

    def __init__(self, library: ctypes.PyDLL | None, name: str, state: Sequence[Any]) -> None:
        self._function = library and partial(library[name], _describe_arrays(state))
        self._state = state  # which must live as long
        self._ids: list[int] = []

    def __call__(self, *arrays: Any) -> bool:
        """Whether it has done the work."""
        if (ids := [*map(id, arrays)]) != self._ids:
            self._ids, self._arrays, self._call = ids, arrays, self.bind(arrays)
        return not self._call()

    def bind(self, arrays: Sequence[Any]) -> Callable[[], int]:
        """The call itself, which returns what C does. The caller must keep the arrays alive."""
        if not self._function:
            return lambda: 1
        return partial(self._function, _describe_arrays(arrays), len(arrays))


def _describe_arrays(arrays: Sequence[Any]) -> bytes:
    """Each one's address, type (0 unless it is contiguous), rank, number of rows and size."""
    numbers = []
    for one in arrays:
        is_plain = one.flags.c_contiguous and one.dtype.isnative
        kind = is_plain * (ord(one.dtype.kind) << 8 | one.itemsize)
        numbers += [one.ctypes.data, kind, one.ndim, one.ndim and len(one), one.size]
    return array("q", numbers).tobytes()


def pointer(values: Any) -> Any:
    """To a contiguous, writable array, which it keeps alive. It is faster than `values.ctypes`."""
    return ctypes.byref(ctypes.c_char.from_buffer(values))


@cache
def _build_file(package: str, name: str, command: tuple[str, ...]) -> ctypes.PyDLL | None:
    source = files(package).joinpath(name).read_text("utf-8")
    try:
        return build(source, list(command), _AS_NUMPY, announce=lambda: None)
    except (CompilerError, OSError):
        return None


@cache
def _works(program: str) -> bool:
    """macOS has a stub in place of gcc, and a slim image may have gcc without its headers."""
    with TemporaryDirectory() as folder:
        arguments = [program, *_FLAGS, "-x", "c", "-", "-o", str(Path(folder, "probe.so")), "-lm"]
        try:
            done = subprocess.run(arguments, input=b"#include <math.h>\n", capture_output=True)
        except OSError:
            return False
    return not done.returncode


def _variables(command: list[str]) -> dict[str, str] | None:
    """zig has a cache of its own, and fails if it cannot write that."""
    if _name(command) != "zig":
        return None
    folder = writable(user_cache_path("zig", appauthor=False))
    return {"ZIG_GLOBAL_CACHE_DIR": str(folder), "ZIG_LOCAL_CACHE_DIR": str(folder), **os.environ}


def _name(command: list[str]) -> str:
    return "zig" if "ziglang" in command else Path(command[0]).name


def _digest(path: Path) -> bytes:
    return xxhash.xxh3_64_digest(path.read_bytes())
