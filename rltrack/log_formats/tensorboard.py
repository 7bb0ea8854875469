# mypy: disable-error-code="import-untyped"
"""TensorBoard's event files.

TensorBoard's own messages decode each event. Its loader is not used: that imports TensorFlow if it
is installed, and otherwise computes every checksum in Python, a byte at a time.
"""

import os
import re
import struct
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from google_crc32c import value as crc32c
from tensorboard.compat.proto import types_pb2 as dtypes
from tensorboard.compat.proto.event_pb2 import Event

from rltrack.log_formats.base import FileReader, Scalar

# A record is its length, that length's checksum, an event, and the event's checksum.
_HEAD, _TAIL = struct.Struct("<QI"), struct.Struct("<I")
_NUMBERS = {  # the field that lists a tensor's values, and their format if they are packed
    dtypes.DT_FLOAT: ("float_val", "<f"),
    dtypes.DT_DOUBLE: ("double_val", "<d"),
    dtypes.DT_INT32: ("int_val", "<i"),
    dtypes.DT_INT64: ("int64_val", "<q"),
    dtypes.DT_BOOL: ("bool_val", "?"),
}
_ENV_ID = re.compile(rb"^\|(?:env_id|gym_id)\|([^|\n]+)\|", re.MULTILINE)


class EventReader(FileReader):
    format_name = "TensorBoard event files"
    _offset = 0

    def read(self, *, is_complete: bool = False) -> Iterator[Scalar]:
        for event in self._events(is_complete):
            if self.t_start is None:
                self.t_start = event.wall_time
            for value in event.summary.value:
                kind = value.WhichOneof("value")
                if kind == "simple_value":
                    number = value.simple_value
                elif kind != "tensor" or (number := self._read_tensor(value)) is None:
                    continue
                yield Scalar(value.tag, event.step, number, event.wall_time - self.t_start)

    def _events(self, is_complete: bool) -> Iterator[Any]:
        with self.path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            self._offset = file.seek(max(self._offset, self._skip_bytes))
            while len(head := file.read(_HEAD.size)) == _HEAD.size:
                length, checksum = _HEAD.unpack(head)
                end = self._offset + _HEAD.size + length + _TAIL.size
                if checksum != masked_crc(head[:8]) or end > size:
                    break
                event = _parse(file.read(length), file.read(_TAIL.size))
                if event is None and end == size and not is_complete:
                    return  # a network file system may show a file's size before its content
                start, self._offset = self._offset, end
                if event is None:
                    self._skip(None, f"the event at byte {start:,} is damaged")
                else:
                    yield event
        if is_complete and self._offset < size:
            where = f"it is cut off or damaged after byte {self._offset:,} of {size:,}"
            self._skip(None, where if self._offset else "not a TensorBoard event file")

    def _read_tensor(self, value: Any) -> float | None:
        """TensorFlow 2 and JAX's writers store a scalar as a tensor, as all writers do text."""
        tensor = value.tensor
        is_arguments = value.tag.startswith("hyperparameters")  # CleanRL's table of them
        if is_arguments and (found := _ENV_ID.search(b"".join(tensor.string_val))):
            self.env_id = found[1].decode(errors="replace")
        is_scalar = value.metadata.plugin_data.plugin_name in ("", "scalars")
        if not is_scalar or tensor.dtype not in _NUMBERS:
            return None
        if any(dimension.size != 1 for dimension in tensor.tensor_shape.dim):
            return None
        field, packing = _NUMBERS[tensor.dtype]
        is_packed = len(tensor.tensor_content) == struct.calcsize(packing)
        numbers = (
            struct.unpack(packing, tensor.tensor_content) if is_packed else getattr(tensor, field)
        )
        return float(numbers[0]) if numbers else None


def _parse(record: bytes, checksum: bytes) -> Any:
    try:
        return Event.FromString(record) if checksum == _TAIL.pack(masked_crc(record)) else None
    except DecodeError:
        return None


def masked_crc(content: bytes) -> int:
    crc = crc32c(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
