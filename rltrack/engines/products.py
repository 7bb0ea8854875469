"""Matrix products in the forms that a CPU computes fastest, for the small ones of an update."""

import torch
from torch import Tensor

_NARROW = 16


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    (rows, inner), columns = left.shape, right.shape[1]
    if inner == 1:
        return left * right  # which fuses with its neighbours
    if 1 < columns < _NARROW <= rows:  # MKL is several times slower on these than on few rows
        return (right.T @ left.T).T.contiguous()
    return NotImplemented


def _multiply_and_add(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    # addmm first copies the bias into its output. A plain sum fuses with the activation.
    return NotImplemented if scales else left @ right + bias


REWRITES = {torch.ops.aten.mm.default: _multiply, torch.ops.aten.addmm.default: _multiply_and_add}
"""As decompositions: one that gives NotImplemented leaves its operation as it is."""
