"""Turning each operation of a tape into steps in C. One that C lacks stays as it is."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from string import Formatter
from typing import Any

import torch

from rltrack.engines.cpu.products import REDUCTIONS, multiply, reduce
from rltrack.engines.cpu.steps import C_TYPES, Routine, Step, assign, nest
from rltrack.engines.tape import Operation, View
from rltrack.system.compiler import CpuTarget

# Each element-wise operation in C, by the names that torch's schemas give its arguments. {f} is the
# suffix of a function for the type at hand. The macros are in prelude.h.


_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

COMPARISONS = {name: f"{{self}} {sign} {{other}}" for name, sign in _COMPARISONS.items()} | {
    "isnan": "{self} != {self}"
}
"""These work in their operands' common type, and all others in the type of their result."""

ANY_TYPE = {
    **dict.fromkeys(["zero_", "zeros", "zeros_like", "new_zeros"], "0"),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], "1"),
    **dict.fromkeys(["full", "full_like", "new_full"], "{fill_value}"),
    **dict.fromkeys(["clone", "_to_copy"], "{self}"),
    "fill_": "{value}",
    "copy_": "{src}",
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "neg": "-{self}",
    "abs": "{self} <= 0 ? 0 - {self} : {self}",
    **dict.fromkeys(["sign", "sgn"], "({self} > 0) - ({self} < 0)"),
    "maximum": "MAX({self}, {other})",
    "minimum": "MIN({self}, {other})",
    "clamp_min": "MAX({self}, {min})",
    "clamp_max": "MIN({self}, {max})",
    "where": "{condition} ? {self} : {other}",
    "masked_fill": "{mask} ? {value} : {self}",
    "relu": "{self} < 0 ? 0 : {self}",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
}

BOOLEAN = {
    **dict.fromkeys(["logical_not", "bitwise_not"], "!{self}"),
    **dict.fromkeys(["logical_and", "bitwise_and"], "{self} & {other}"),
    **dict.fromkeys(["logical_or", "bitwise_or"], "{self} | {other}"),
    **dict.fromkeys(["logical_xor", "bitwise_xor"], "{self} ^ {other}"),
}

INTEGER = {
    "floor_divide": "floor_divide({self}, {other}, fault)",
    "remainder": "{self} - {other} * floor_divide({self}, {other}, fault)",
}

FLOATING = {
    "div": "{self} / {other}",
    "reciprocal": "1 / {self}",
    "sqrt": "__builtin_sqrt{f}({self})",
    "rsqrt": "1 / __builtin_sqrt{f}({self})",
    "floor": "__builtin_floor{f}({self})",
    "ceil": "__builtin_ceil{f}({self})",
    "exp": "exp_{f}({self})",
    # From the nearer end, so that a weight of 0 or 1 is exact.
    "lerp": "__builtin_fabs{f}({weight}) < 0.5f ? {self} + {weight} * ({end} - {self})"
    " : {end} - ({end} - {self}) * (1 - {weight})",
    "tanh": "tanh_{f}({self})",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "sigmoid": "1 / (1 + exp_{f}(-{self}))",
    "sigmoid_backward": "{grad_output} * (1 - {output}) * {output}",
    "silu": "{self} / (1 + exp_{f}(-{self}))",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "elu": "{self} > 0 ? {scale} * {self} : {alpha} * {scale} * expm1_{f}({self} * {input_scale})",
    "elu_backward": "{grad_output} * ({self_or_result} <= 0 ? {input_scale} * ({is_result}"
    " ? {self_or_result} + {alpha} * {scale}"
    " : {alpha} * {scale} * exp_{f}({self_or_result} * {input_scale})) : {scale})",
    "softplus_backward": "{self} * {beta} > {threshold}"
    " ? {grad_output} : {grad_output} / (1 + exp_{f}(-{self} * {beta}))",
}

LIBRARY = {
    **{
        name: f"__builtin_{name}{{f}}({{self}})" for name in ("log", "log1p", "sin", "cos", "atanh")
    },
    "expm1": "__builtin_expm1{f}({self})",
    "pow": "__builtin_pow{f}({self}, {exponent})",
    "softplus": "{self} * {beta} > {threshold}"
    " ? {self} : __builtin_log1p{f}(exp_{f}({self} * {beta})) / {beta}",
}
"""For floats. These call the C library for each element, so torch is faster on many."""


_UNINITIALIZED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_MOST_LIBRARY_CALLS = 2048


def lower(operations: Sequence[Operation], target: CpuTarget) -> Iterator[Step]:
    # A sum of products works from the factors, so that the products need not be stored.
    products: dict[View, list[View]] = {}
    for operation in operations:
        yield from _lower(operation, target, products)
        if operation.changed:
            products.clear()
        elif operation.name == "mul" and len(factors := operation.reads) == 2:
            [result] = operation.writes
            layout = result.dtype, result.shape, result.strides
            if all((one.dtype, one.shape, one.strides) == layout for one in factors):
                products[result] = factors


def _lower(operation: Operation, target: CpuTarget, products: dict[View, list[View]]) -> list[Step]:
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
            source = arguments["self"]
            factors = products.get(source, [source])
            steps = _reduce(name, result, factors, arguments.get("dim"), target.lanes)
        case name:
            steps = _map(name, result, arguments)
    return steps or [operation]


def _map(name: str, result: View, arguments: dict[str, Any]) -> list[Step]:
    dtype = _common_type(arguments) if name in COMPARISONS else result.dtype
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
        own = FLOATING | (LIBRARY if size <= _MOST_LIBRARY_CALLS else {})
    else:
        own = BOOLEAN if dtype == torch.bool else INTEGER
    return ANY_TYPE | COMPARISONS | own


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


def _reduce(
    name: str, result: View, factors: list[View], dim: int | list[int] | None, lanes: int
) -> list[Step]:
    rank = len(factors[0].shape)
    listed = [dim] if isinstance(dim, int) else dim or range(rank)
    reduced = {axis % max(rank, 1) for axis in listed}
    if len(result.shape) < rank:
        kept = iter(range(rank))
        result = result.along([None if axis in reduced else next(kept) for axis in range(rank)])
    return reduce(name, result, "{0}" if len(factors) == 1 else "{0} * {1}", *factors, lanes=lanes)


def _gather(result: View, source: View, dim: int, index: View) -> list[Step]:
    if not (source.shape and index.shape):
        return []
    strides = list(source.strides)
    stride, strides[dim] = strides[dim], 0
    starts = replace(source, shape=index.shape, strides=tuple(strides))
    heads, (to, start, at) = nest([result, starts, index])
    line = f"p0[{to}] = p1[{start} + {stride} * checked(p2[{at}], {source.shape[dim]}, fault)];"
    return [Routine("\n".join([*heads, line]), [result], [source, index])]
