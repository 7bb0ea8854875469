"""Recording the torch operations that a function performs, including its backward pass.

A tensor on the tape is a place in memory. So views need no record, and changes in place no care.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tag, Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode

from rltrack.engines import torch_internals
from rltrack.engines.decompositions import decompose

_READ_VALUES = {
    *(
        "numpy",
        "tolist",
        "item",
        "apply_",
        "map_",
        "data_ptr",
        "storage",
        "__array__",
        "__dlpack__",
    ),
    *("__bool__", "__float__", "__int__", "__index__", "__repr__", "__format__", "__reduce_ex__"),
}
_READ_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_TAKES_A_NUMBER = (
    "it branches on, or takes a number out of, a tensor or a float option. Use torch.where"
)


class TracingError(Exception):
    """An agent that says it is traceable breaks one of the rules."""


@dataclass(eq=False)
class Block:
    """The memory of a tensor and of all its views."""

    nbytes: int
    constant: UntypedStorage | None = None
    """What it holds, if that is the same in every call."""


@dataclass(frozen=True)
class View:
    block: Block
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def new(cls, dtype: torch.dtype, shape: Sequence[int]) -> Self:
        strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(Block(prod(shape) * dtype.itemsize), dtype, tuple(shape), strides)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def along(self, axes: Sequence[int | None]) -> Self:
        """With these of its axes, in this order. None makes a new one of length 1."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        strides = tuple(0 if axis is None else self.strides[axis] for axis in axes)
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Sequence[int]) -> Self:
        own = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return replace(self, shape=tuple(shape), strides=(*[0] * (len(shape) - len(own)), *own))


@dataclass
class Operation:
    operator: Any
    arguments: dict[str, Any]
    """By the names in the operator's schema, with a View for each tensor."""
    results: list[View | None]
    """For each tensor that it returns: None if that is one of the arguments."""
    changed: list[View]

    @property
    def name(self) -> str:
        return str(self.operator.overloadpacket).removeprefix("aten.")

    @property
    def reads(self) -> list[View]:
        return list(leaves(self.arguments, View))

    @property
    def writes(self) -> list[View]:
        return [*filter(None, self.results), *self.changed]


@dataclass
class Tape:
    arguments: list[View]
    operations: list[Operation]
    outputs: list[View]
    blocks: set[Block]
    """All that were used."""


def record(function: Callable[[], Sequence[Tensor]], arguments: Sequence[Tensor]) -> Tape:
    """Record `function`. Any tensor that it uses besides `arguments` becomes a constant."""
    recorder = _Recorder()
    given = [recorder.view_of(tensor, is_constant=False) for tensor in arguments]
    with _Escapes(recorder), recorder:
        outputs = function()
    if recorder.broken_rule:  # only now, so that the function is not left half done
        raise TracingError(recorder.broken_rule)
    # What was worked out from constants alone need not be again, unless it is changed later.
    changed = {view.block for operation in recorder.operations for view in operation.changed}
    operations = []
    for operation in recorder.operations:
        if any(view.block.constant is None or view.block in changed for view in operation.writes):
            operations.append(operation)
            for view in filter(None, operation.results):
                view.block.constant = None
    made = [view for operation in operations for view in filter(None, operation.results)]
    if changed - {view.block for view in (*given, *made)}:
        raise TracingError("it changes a tensor that is not an attribute of one of its modules")
    returned = [recorder.view_of(tensor) for tensor in outputs]
    return Tape(given, operations, returned, recorder.used | {view.block for view in returned})


def leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item, kind)


def map_leaves(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: map_leaves(item, kind, function) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(item, kind, function) for item in value]
    return function(value) if isinstance(value, kind) else value


class _Recorder(torch_internals.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.used: set[Block] = set()
        self.broken_rule: str | None = None
        self._blocks: WeakKeyDictionary[UntypedStorage, Block] = WeakKeyDictionary()

    def view_of(self, tensor: Tensor, is_constant: bool = True) -> View:
        storage = tensor.untyped_storage()
        if storage not in self._blocks:
            self._blocks[storage] = Block(storage.nbytes(), storage if is_constant else None)
        layout = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return View(self._blocks[storage], tensor.dtype, *layout)

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self:
            if (result := decompose(operator, args, kwargs)) is not NotImplemented:
                return result
        named = torch_internals.name_arguments(operator, args, kwargs)
        arguments = map_leaves(named, Tensor, self.view_of)
        blocks = {view.block for view in leaves(arguments, View)}
        self.used |= blocks
        is_constant = all(block.constant is not None for block in blocks)
        self.broken_rule = self.broken_rule or _broken_rule(operator, arguments, is_constant)

        result = operator(*args, **kwargs)
        results = [
            None if tensor.untyped_storage() in self._blocks else self.view_of(tensor, is_constant)
            for tensor in leaves(result, Tensor)
        ]
        changed = [arguments[name] for name in torch_internals.changed_arguments(operator)]
        operation = Operation(operator, arguments, results, list(leaves(changed, View)))
        if not is_constant:
            for view in operation.changed:
                view.block.constant = None
        if operation.writes:
            self.operations.append(operation)
        return result


class _Escapes(TorchFunctionMode):
    """Detects data that enters or leaves a tensor without an operator, unseen by the recorder."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, recorder = kwargs or {}, self._recorder
        name, read = getattr(function, "__name__", ""), []
        if name in _READ_VALUES:
            read = [args[0]]
        elif name in _READ_LISTS:
            lists = [one for one in (*args, *kwargs.values()) if isinstance(one, list | tuple)]
            read = list(leaves(lists, Tensor))
        if any(recorder.view_of(tensor).block.constant is None for tensor in read):
            recorder.broken_rule = recorder.broken_rule or _TAKES_A_NUMBER
        if name == "__set__" and function.__self__.__name__ == "data":
            recorder.broken_rule = "it assigns to a tensor's `.data`. Use copy_"
        return function(*args, **kwargs)


def _broken_rule(operator: Any, arguments: dict[str, Any], is_constant: bool) -> str | None:
    if Tag.nondeterministic_seeded in operator.tags:
        return "it draws from torch's generator. Draw through self.random"
    if is_constant:
        return None
    if Tag.data_dependent_output in operator.tags:
        return _TAKES_A_NUMBER
    if Tag.dynamic_output_shape in operator.tags and not _takes_by_number(operator, arguments):
        return "a shape depends on values. Keep shapes fixed: mask with torch.where"
    return None


def _takes_by_number(operator: Any, arguments: dict[str, Any]) -> bool:
    return operator is torch.ops.aten.index.Tensor and all(
        view.dtype in (torch.int32, torch.int64) or view.block.constant is not None
        for view in leaves(arguments["indices"], View)
    )
