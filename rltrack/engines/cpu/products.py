"""Matrix products and reductions in C, each printed for its own shape and strides."""

from dataclasses import replace
from itertools import product
from math import prod

import torch

from rltrack.engines.cpu.steps import C_TYPES, Routine, Step, assign, in_parts, memory_order, nest
from rltrack.engines.tape import View
from rltrack.system.compiler import CpuTarget

REDUCTIONS = {
    "sum": "{} + {}",
    "amax": "MAX({}, {})",
    "amin": "MIN({}, {})",
    "any": "{} | {}",
    "all": "{} & {}",
}
_FEWEST_FOR_LANES = 16


def reduce(
    name: str,
    result: View,
    formula: str,
    *operands: View,
    lanes: int,
    axes: list[int] | None = None,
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
    if name == "sum" and (length := _length_in_vectors(views, reduced, lanes)):
        loads = (f"load(p{n} + {start} + j)" for n, start in enumerate(starts, 1))
        step = f"for (i64 j = 0; j < {length}; j += LANES) total += {formula.format(*loads)};"
        total = ["vec total = {0};", "#pragma GCC unroll 4", step, f"p0[{to}] = sum_lanes(total);"]
        return [Routine("\n".join([*outer, "{", *total, "}"]), [result], list(operands))]
    inner, indices = nest([view.along(reduced) for view in operands], "j")
    is_long = prod(operands[0].shape[axis] for axis in reduced) >= _FEWEST_FOR_LANES
    if name == "sum" and result.dtype.is_floating_point and is_long:
        inner.insert(-1, "#pragma omp simd reduction(+: total)")  # allows a sum in each lane
    step = combine("total", [f"{a} + {b}" for a, b in zip(starts, indices, strict=True)])
    lines = [*outer, "{", f"{kind} total = {start};", *inner, step, f"p0[{to}] = total;", "}"]
    return [Routine("\n".join(lines), [result], list(operands))]


def _length_in_vectors(views: list[View], reduced: list[int], lanes: int) -> int:
    """That of the one axis to sum along, if all operands have whole vectors of floats there."""
    long = [axis for axis in reduced if views[0].shape[axis] > 1]
    if len(long) != 1 or any(view.dtype != torch.float32 for view in views):
        return 0
    length = views[0].shape[long[0]]
    return 0 if length % lanes or any(view.strides[long[0]] != 1 for view in views[1:]) else length


def _start(name: str, dtype: torch.dtype) -> str:
    if name in ("sum", "any", "all") or dtype == torch.bool:
        return "1" if name in ("all", "amin") else "0"
    if dtype.is_floating_point:
        return "__builtin_inf()" if name == "amin" else "-__builtin_inf()"
    limits = torch.iinfo(dtype)
    return str(limits.max) if name == "amin" else f"({limits.min + 1} - 1)"


_LARGEST_MATRIX = 2**22  # a larger one is far out of the cache, and only torch works in blocks
_WORK_WORTH_THREADS = 2**22
_WORK_WORTH_SHARING = 2**21
_SIZE_WORTH_PANELS = 2**14  # a smaller matrix is about as large as the first cache
_ROWS_WORTH_A_COPY = 128
_MOST_ROWS_OF_A_TILE = 8
_SWAPPED = (1, 0)


def multiply(result: View, left: View, right: View, target: CpuTarget) -> list[Step]:
    """Return the steps of a matrix product, or none if torch would be faster.

    Costs are rough counts of vector instructions.
    """
    (rows, inner), columns, lanes = left.shape, right.shape[1], target.lanes
    is_threaded = torch.get_num_threads() > 1 and rows * right.size >= _WORK_WORTH_THREADS
    if result.dtype != torch.float32 or right.size > _LARGEST_MATRIX or is_threaded:
        return []
    if inner == 1:
        return [assign(result, "{0} * {1}", left, right)]

    flipped = right.along(_SWAPPED), left.along(_SWAPPED)
    as_it_is = _cost(left, right, lanes)
    transposed = _cost(*flipped, lanes) + _cost_to_copy(result, lanes)
    as_dots = rows * columns * (2 * inner / lanes + 16)
    if left.strides[1] == right.strides[0] == 1 and as_dots < min(as_it_is, transposed):
        shape = rows, columns, inner
        factors = left.along([0, None, 1]), right.along([None, 1, 0])
        spread = (factor.broadcast(shape) for factor in factors)
        sums = result.along([0, 1, None])
        return reduce("sum", sums, "{0} * {1}", *spread, lanes=lanes, axes=[0, 1, 2])
    if as_it_is <= transposed and result.strides[1] == 1:
        return _in_tiles(result, left, right, target)
    spare = View.new(result.dtype, (columns, rows))
    return [*_in_tiles(spare, *flipped, target), _copy(result, spare.along(_SWAPPED), lanes)]


def _cost(left: View, right: View, lanes: int) -> float:
    packing = 0 if _is_in_vectors(right, lanes) else _cost_to_copy(right, lanes)
    return left.size * -(-right.shape[1] // lanes) + packing


def _cost_to_copy(matrix: View, lanes: int) -> float:
    return matrix.size * (8 / lanes if min(matrix.shape) >= lanes else 2)


def _is_in_vectors(matrix: View, lanes: int) -> bool:
    return matrix.strides[1] == 1 and matrix.shape[1] % lanes == 0


def _copy(to: View, matrix: View, lanes: int) -> Step:
    rows, columns = matrix.shape
    if matrix.strides[0] == to.strides[1] == 1 and min(rows, columns) >= lanes:
        body = f"transpose(p0, {to.strides[0]}, p1, {matrix.strides[1]}, {columns}, {rows});"
        return Routine(body, [to], [matrix])
    return assign(to, "{0}", matrix)


def _in_tiles(result: View, left: View, right: View, target: CpuTarget) -> list[Step]:
    """Each tile of the result stays in registers while a row of `right` after another is added."""
    (rows, inner), columns, lanes = left.shape, right.shape[1], target.lanes
    # Three quarters of the registers hold sums, and the rest their factors.
    vectors = min(-(-columns // lanes), target.registers // 8)
    steps: list[Step] = []
    is_reused = rows >= _ROWS_WORTH_A_COPY or not _is_in_vectors(right, lanes)
    if right.size >= _SIZE_WORTH_PANELS and is_reused and columns % (vectors * lanes) == 0:
        copy, right = _in_panels(right, vectors * lanes, lanes)
        steps.append(copy)
    elif not _is_in_vectors(right, lanes):
        padded = View.new(right.dtype, (inner, -(-columns // lanes) * lanes))
        steps += [assign(padded, "0")] if columns % lanes else []
        steps.append(_copy(replace(padded, shape=right.shape), right, lanes))
        right = padded

    height = min(target.registers * 3 // 4 // vectors, _MOST_ROWS_OF_A_TILE)
    downs, n_parts = _cut("i", rows, height), 1
    if rows * right.size >= _WORK_WORTH_SHARING and rows >= 2 * height:
        head, n_parts = in_parts("i", rows - rows % height, height, multiple=height)
        rest = [(f"if (part == {n_parts - 1}) {down}", n_rows) for down, n_rows in downs[1:]]
        downs = [(head, height), *rest]
    lines = []
    for across, width in _cut("j", columns, vectors * lanes):
        lines += [across, "{"]
        for down, n_rows in downs:
            lines += [down, "{", *_tile(n_rows, width, lanes, result, left, right), "}"]
        lines.append("}")
    return [*steps, Routine("\n".join(lines), [result], [left, right], n_parts)]


def _in_panels(matrix: View, width: int, lanes: int) -> tuple[Step, View]:
    """A copy with each `width` columns in one block, or else they would evict each other.

    Its second stride holds only for the first column of a panel.
    """
    (rows, columns), (down, across) = matrix.shape, matrix.strides
    panels = View.new(matrix.dtype, (columns // width, rows, width))
    source = replace(matrix, shape=panels.shape, strides=(width * across, down, across))
    copy: Step = assign(panels, "{0}", source)
    if down == 1 and rows >= lanes:
        call = f"transpose(p0 + j * {rows}, {width}, p1 + j * {across}, {across}, {width}, {rows});"
        copy = Routine(f"for (i64 j = 0; j < {columns}; j += {width}) {call}", [panels], [matrix])
    return copy, replace(panels, shape=matrix.shape, strides=(width, rows))


def _cut(counter: str, length: int, size: int) -> list[tuple[str, int]]:
    """The head of a loop over whole pieces and of one over the rest, each with its size."""
    whole = length - length % size
    return [
        (f"for (i64 {counter} = {start}; {counter} < {end}; {counter} += {size})", piece)
        for start, end, piece in ((0, whole, size), (whole, length, length - whole))
        if start < end
    ]


def _tile(rows: int, width: int, lanes: int, result: View, left: View, right: View) -> list[str]:
    starts = range(0, width, lanes)
    cells = list(product(range(rows), starts))
    return [
        *(f"vec sum{r}_{c} = {{0}};" for r, c in cells),
        f"const float *a = p1 + i * {left.strides[0]}, *b = p2 + j * {right.strides[1]};",
        f"for (i64 k = 0; k < {left.shape[1]}; k++) {{",
        *(f"vec b{c} = load(b + k * {right.strides[0]} + {c});" for c in starts),
        *(
            f"sum{r}_{c} += a[k * {left.strides[1]} + {r * left.strides[0]}] * b{c};"
            for r, c in cells
        ),
        "}",
        *(
            f"store(p0 + (i + {r}) * {result.strides[0]} + j + {c}, sum{r}_{c}, "
            f"{min(width - c, lanes)});"
            for r, c in cells
        ),
    ]
