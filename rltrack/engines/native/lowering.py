"""Turning each operation of a tape into steps in C. One that C lacks stays as it is."""

import math
from dataclasses import replace
from string import Formatter
from typing import Any

import torch

from rltrack.compiling.compiler import Target
from rltrack.engines.native import formulas
from rltrack.engines.native.products import multiply
from rltrack.engines.native.reductions import REDUCTIONS, reduce
from rltrack.engines.native.steps import C_TYPES, Routine, Step, assign, nest
from rltrack.engines.tape import Operation, View

_UNINITIALIZED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_MOST_LIBRARY_CALLS = 2048


def lower(operation: Operation, target: Target) -> list[Step]:
    if operation.name in _UNINITIALIZED:
        return []
    views = [*operation.reads, *operation.writes]
    is_plain = all(view.dtype in C_TYPES and view.size for view in views)
    if not is_plain or len(operation.writes) != 1 or "out" in operation.arguments:
        return [operation]
    [result], arguments = operation.writes, operation.arguments
    match operation.name:
        case "mm":
            steps = multiply(result, arguments["self"], arguments["mat2"], target)
        case "gather":
            steps = _gather(result, arguments["self"], arguments["dim"], arguments["index"])
        case name if name in REDUCTIONS:
            steps = _reduce(name, result, arguments["self"], arguments.get("dim"))
        case name:
            steps = _map(name, result, arguments)
    return steps or [operation]


def _map(name: str, result: View, arguments: dict[str, Any]) -> list[Step]:
    dtype = _common_type(arguments) if name in formulas.COMPARISONS else result.dtype
    formula = _formulas_for(dtype, result.size).get(name)
    if formula is None or arguments.get("rounding_mode"):
        return []
    operands: list[View] = []
    terms = {"f": "f" if dtype == torch.float32 else ""}
    for _, field, _, _ in Formatter().parse(formula):
        if field and field not in terms:
            if isinstance(value := arguments[field], View):
                operands.append(value)
            term = f"{{{len(operands) - 1}}}" if isinstance(value, View) else _literal(value)
            terms[field] = term if field in ("condition", "mask") else f"({C_TYPES[dtype]}){term}"
    formula = formula.format_map(terms)
    if any(operand.block is result.block for operand in operands):  # they may overlap
        spare = View.new(result.dtype, result.shape)
        return [assign(spare, formula, *operands), assign(result, "{0}", spare)]
    return [assign(result, formula, *operands)]


def _formulas_for(dtype: torch.dtype, size: int) -> dict[str, str]:
    if dtype.is_floating_point:
        own = formulas.FLOATING | (formulas.LIBRARY if size <= _MOST_LIBRARY_CALLS else {})
    else:
        own = formulas.BOOLEAN if dtype == torch.bool else formulas.INTEGER
    return formulas.ANY_TYPE | formulas.COMPARISONS | own


def _common_type(arguments: dict[str, Any]) -> torch.dtype:
    one, other = (
        torch.empty([1] * len(value.shape), dtype=value.dtype) if isinstance(value, View) else value
        for value in (arguments["self"], arguments.get("other", False))
    )
    return torch.result_type(one, other)


def _literal(number: float) -> str:
    if math.isnan(number):
        return '__builtin_nan("")'
    if math.isinf(number):
        return f"({'-' * (number < 0)}__builtin_inf())"
    return f"({number!r})" if isinstance(number, float) else f"(i64){number % 2**64}ull"


def _reduce(name: str, result: View, source: View, dim: int | list[int] | None) -> list[Step]:
    rank = len(source.shape)
    listed = [dim] if isinstance(dim, int) else dim or range(rank)
    reduced = {axis % max(rank, 1) for axis in listed}
    if len(result.shape) < rank:
        kept = iter(range(rank))
        result = result.along([None if axis in reduced else next(kept) for axis in range(rank)])
    return reduce(name, result, "{0}", source)


def _gather(result: View, source: View, dim: int, index: View) -> list[Step]:
    if not (source.shape and index.shape):
        return []
    strides = list(source.strides)
    stride, strides[dim] = strides[dim], 0
    starts = replace(source, shape=index.shape, strides=tuple(strides))
    heads, (to, start, at) = nest([result, starts, index])
    line = f"p0[{to}] = p1[{start} + {stride} * checked(p2[{at}], {source.shape[dim]}, fault)];"
    return [Routine("\n".join([*heads, line]), [result], [source, index])]
