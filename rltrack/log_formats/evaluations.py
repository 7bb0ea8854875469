"""The `evaluations.npz` of Stable-Baselines3's EvalCallback, which writes it anew each time."""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from rltrack.log_formats.base import FileReader, Scalar

_TAGS = {  # as the callback logs their means
    "results": "eval/mean_reward",
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}
_MOST_BYTES = 500_000_000
_ZIP_START = b"PK\x03\x04"
_STORED_ARRAY = re.compile(_ZIP_START + rb".{26}(\w+)\.npy.{0,40}?\x93NUMPY\x01\x00", re.DOTALL)


class EvaluationsReader(FileReader):
    format_name = "evaluations.npz"
    _count = 0
    _version: tuple[int, int] | None = None

    def read(self, *, is_complete: bool = False) -> Iterator[Scalar]:
        status = self.path.stat()
        if self._version == (version := (status.st_size, status.st_mtime_ns)):
            return
        try:
            arrays = self._load(is_complete)
            steps, means = _means(arrays)
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            if is_complete:
                self._skip(None, f"not the evaluations.npz of Stable-Baselines3: {error}")
            return
        first, self._count, self._version = self._count, len(means["results"]), version
        for name, values in means.items():
            for step, value in zip(steps[first:], values[first:], strict=False):
                yield Scalar(_TAGS[name], int(step), float(value), math.nan)

    def _load(self, is_complete: bool) -> dict[str, np.ndarray]:
        with self.path.open("rb") as file:
            content = file.read(_MOST_BYTES)
        if not content.startswith(_ZIP_START):
            raise ValueError("it is no archive of arrays")
        if is_complete and not zipfile.is_zipfile(io.BytesIO(content)):
            self._skip(None, "it is cut off")
            return _whole_rows(content)
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > _MOST_BYTES:
                raise ValueError(f"it unpacks to over {_MOST_BYTES // 10**6} MB")
            try:
                return {name: archive[name] for name in ("timesteps", *_TAGS) if name in archive}
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise ValueError("it holds pickled objects, which are never loaded") from None


def _means(arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The steps, and each array's mean over the episodes of an evaluation."""
    usable = {
        name: array
        for name, array in arrays.items()
        if np.ndim(array) and array.size and array.dtype.kind in "biuf"
    }
    if not {"timesteps", "results"} <= usable.keys():
        raise ValueError("it has no numbers under `timesteps` and `results`")
    if not np.isfinite(steps := usable["timesteps"].ravel()).all():
        raise ValueError("its `timesteps` are not finite")
    rows = {name: usable[name].reshape(len(usable[name]), -1) for name in _TAGS if name in usable}
    return steps, {name: table.mean(axis=1, dtype=float) for name, table in rows.items()}


def _whole_rows(content: bytes) -> dict[str, np.ndarray]:
    """Of an archive that has lost its end, and with it the index that NumPy needs."""
    arrays, file = {}, io.BytesIO(content)
    for member in _STORED_ARRAY.finditer(content):
        file.seek(member.end())
        with suppress(ValueError, IndexError, ZeroDivisionError):
            shape, is_by_column, dtype = np.lib.format.read_array_header_1_0(file)
            width = math.prod(shape[1:])
            rows = min(shape[0], (len(content) - file.tell()) // (width * dtype.itemsize))
            if not is_by_column:
                values = np.frombuffer(content, dtype, rows * width, file.tell())
                arrays[member[1].decode()] = values.reshape(rows, width)
    return arrays
