"""Sums and extremes along some axes."""

from math import prod

import torch

from rltrack.engines.native.steps import C_TYPES, Routine, Step, assign, memory_order, nest
from rltrack.engines.tape import View

REDUCTIONS = {
    "sum": "{} + {}",
    "amax": "MAX({}, {})",
    "amin": "MIN({}, {})",
    "any": "{} | {}",
    "all": "{} & {}",
}
_FEWEST_FOR_LANES = 16


def reduce(
    name: str, result: View, formula: str, *operands: View, axes: list[int] | None = None
) -> list[Step]:
    """Combine the values of `formula` along the axes where `result` has a length of 1."""
    if name in ("any", "all") and result.dtype != torch.bool:
        return []
    kind, start = C_TYPES[result.dtype], _start(name, result.dtype)
    views = [result.broadcast(operands[0].shape), *operands]
    axes = axes or memory_order(operands[0])
    kept = [axis for axis in axes if result.shape[axis] > 1]
    reduced = [axis for axis in axes if axis not in kept]

    def combine(total: str, indices: list[str]) -> str:
        value = formula.format(*(f"p{n}[{index}]" for n, index in enumerate(indices, 1)))
        return f"{total} = {REDUCTIONS[name].format(total, f'({kind})({value})')};"

    if kept and kept[-1] == axes[-1]:  # whole rows are combined at once, in memory
        heads, (to, *indices) = nest([view.along(axes) for view in views])
        lines = [*heads, combine(f"p0[{to}]", indices)]
        return [assign(result, start), Routine("\n".join(lines), [result], list(operands))]

    outer, (to, *starts) = nest([view.along(kept) for view in views])
    inner, indices = nest([view.along(reduced) for view in operands], "j")
    is_long = prod(operands[0].shape[axis] for axis in reduced) >= _FEWEST_FOR_LANES
    if name == "sum" and result.dtype.is_floating_point and is_long:
        inner.insert(-1, "#pragma omp simd reduction(+: total)")  # allows a sum in each lane
    step = combine("total", [f"{a} + {b}" for a, b in zip(starts, indices, strict=True)])
    lines = [*outer, "{", f"{kind} total = {start};", *inner, step, f"p0[{to}] = total;", "}"]
    return [Routine("\n".join(lines), [result], list(operands))]


def _start(name: str, dtype: torch.dtype) -> str:
    if name in ("sum", "any", "all") or dtype == torch.bool:
        return "1" if name in ("all", "amin") else "0"
    if dtype.is_floating_point:
        return "__builtin_inf()" if name == "amin" else "-__builtin_inf()"
    limits = torch.iinfo(dtype)
    return str(limits.max) if name == "amin" else f"({limits.min + 1} - 1)"
