"""Captured state on disk: atomic, checked when read, and loaded without running code.

Large arrays lie in chunks that are named by their content, so a checkpoint writes only the part
of a buffer that has changed.
"""

import io
import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_128_hexdigest as digest

from rltrack.errors import InputError
from rltrack.storage.files import FORMAT, check_format, write_atomically
from rltrack.storage.migrations import migrate_checkpoint
from rltrack.system.windows import once_closed
from rltrack.training.state import TAG

_CHUNK_BYTES = 2**18
_KEPT = 2  # the one before the latest stands in if that is damaged


class DamagedCheckpointError(Exception):
    pass


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / "state"
        self._chunks = self._folder / "chunks"
        self._needed: dict[Path, set[str]] = {}

    def save(self, state: Any, step: int) -> None:
        chunks: set[str] = set()
        content = io.BytesIO()
        torch.save({"format": FORMAT, "state": self._pack(state, chunks)}, content)
        files = self._files()
        number = int(files[-1].name.partition("-")[0]) + 1 if files else 0
        path = self._folder / f"{number:08}-step{step}-{digest(content.getbuffer())}.pt"
        write_atomically(path, content.getbuffer())
        self._needed = dict([*self._needed.items(), (path, chunks)][-_KEPT:])
        self._remove_unneeded()

    def load(self, device: torch.device, warn: Callable[[str], None]) -> Any:
        """The latest state that is intact, or None."""

        def place(storage: Any, saved_on: str) -> Any:
            return storage if saved_on == "cpu" else storage.to(device=device)

        for path in reversed(self._files()):
            chunks: set[str] = set()
            try:
                content = _read_checked(path, path.stem.rpartition("-")[2])
                saved = torch.load(io.BytesIO(content), map_location=place, weights_only=True)
                check_format(saved["format"], path)
                state = self._unpack(saved["state"], chunks)
            except pickle.UnpicklingError as error:
                raise InputError(f"{path} holds more than data, and is refused.") from error
            except DamagedCheckpointError as error:
                warn(
                    f"Warning: the checkpoint {path.name} is damaged ({error}), and is passed over."
                )
            else:
                self._needed = {path: chunks}
                return migrate_checkpoint(state, saved["format"])
        return None

    def exist(self) -> bool:
        return bool(self._files())

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.pt"))

    def _remove_unneeded(self) -> None:
        names = {path.name for path in self._needed}.union(*self._needed.values())
        for path in [*self._folder.glob("*.*"), *self._chunks.glob("*")]:
            if path.name not in names:
                once_closed(path.unlink)

    def _pack(self, value: Any, chunks: set[str]) -> Any:
        """Replace what safe loading refuses: NumPy's arrays and scalars."""
        if isinstance(value, dict):
            return {key: self._pack(item, chunks) for key, item in value.items()}
        if isinstance(value, list):
            return [self._pack(item, chunks) for item in value]
        if not isinstance(value, np.ndarray | np.generic):
            return value
        raw = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        packed = {
            TAG: "array" if isinstance(value, np.ndarray) else "scalar",
            "dtype": value.dtype.str,
            "shape": value.shape,
        }
        if raw.size < _CHUNK_BYTES:
            return packed | {"bytes": torch.from_numpy(raw.copy())}
        names = [self._store(raw[i : i + _CHUNK_BYTES]) for i in range(0, raw.size, _CHUNK_BYTES)]
        chunks.update(names)
        return packed | {"chunks": names}

    def _store(self, chunk: np.ndarray) -> str:
        if not chunk.max():
            return ""  # the unused part of a buffer
        name = digest(chunk.data)
        if not any(name in chunks for chunks in self._needed.values()):
            write_atomically(self._chunks / name, chunk.data)
        return name

    def _unpack(self, value: Any, chunks: set[str]) -> Any:
        if isinstance(value, list):
            return [self._unpack(item, chunks) for item in value]
        if not isinstance(value, dict):
            return value
        if value.get(TAG) not in ("array", "scalar"):
            return {key: self._unpack(item, chunks) for key, item in value.items()}
        array = np.zeros(value["shape"], value["dtype"])
        raw = array.reshape(-1).view(np.uint8)
        if "bytes" in value:
            raw[:] = value["bytes"].numpy()
        for index, name in enumerate(value.get("chunks", ())):
            if name:
                content = np.frombuffer(_read_checked(self._chunks / name, name), np.uint8)
                raw[index * _CHUNK_BYTES :][: content.size] = content
                chunks.add(name)
        return array if value[TAG] == "array" else array[()]


def _read_checked(path: Path, expected: str) -> bytes:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise DamagedCheckpointError("a part is missing") from None
    if digest(content) != expected:
        raise DamagedCheckpointError("its checksum is wrong")
    return content
