"""Operations in terms of simpler ones, so that the C code needs to know only a few."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any

import torch
from torch import Tag, Tensor

_MOST_PRODUCTS_UNROLLED = 10


def decompose(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The operator's result, by way of other operators, or else NotImplemented."""
    name = str(operator).removeprefix("aten.")
    if name in _RULES:
        return _RULES[name](*args, **kwargs)
    stem, _, overload = name.partition("_.")
    if overload and (Tag.pointwise in operator.tags or stem == "masked_fill"):
        functional = getattr(getattr(torch.ops.aten, stem, None), overload, None)
        if functional is not None:
            return args[0].copy_(functional(*args, **kwargs))
    return operator.decompose(*args, **kwargs)


def _addmm(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Tensor:
    return NotImplemented if scales else left.mm(right) + bias


def _bmm(left: Tensor, right: Tensor) -> Tensor:
    if not 0 < len(left) <= _MOST_PRODUCTS_UNROLLED:
        return NotImplemented
    return torch.stack([one.mm(other) for one, other in zip(left, right, strict=True)])


def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if not all(tensor.numel() for tensor in tensors):
        return NotImplemented
    shape, lengths = list(tensors[0].shape), [tensor.shape[dim] for tensor in tensors]
    shape[dim] = sum(lengths)
    dtype = reduce(torch.promote_types, (tensor.dtype for tensor in tensors))
    whole = tensors[0].new_empty(shape, dtype=dtype)
    for part, tensor in zip(whole.split(lengths, dim), tensors, strict=True):
        part.copy_(tensor)
    return whole


def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def _pad(x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    if len(widths) != 2 or min(widths) < 0:
        return NotImplemented
    whole = x.new_full((*x.shape[:-1], x.shape[-1] + sum(widths)), value)
    whole.narrow(-1, widths[0], x.shape[-1]).copy_(x)
    return whole


def _view_backward(view: Any, gradient: Tensor, shape: Sequence[int], *where: int) -> Tensor:
    whole = gradient.new_zeros(shape)
    view(whole, *where).copy_(gradient)
    return whole


def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    x = x if low is None else x.clamp_min(low)
    return x if high is None else x.clamp_max(high)


def _pow(x: Tensor, exponent: float) -> Tensor:
    if x.is_floating_point() and exponent in (1, 2, 3):
        return reduce(torch.mul, [x] * int(exponent)).clone()
    return NotImplemented


def _div(x: Tensor, y: Any, rounding_mode: str | None) -> Tensor:
    return torch.floor_divide(x, y) if rounding_mode == "floor" else NotImplemented


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim, dtype=dtype)
    return total / (x.numel() // max(total.numel(), 1))


def _var(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    total = (x - x.mean(dim, True)).square().sum(dim, keepdim)
    count = x.numel() // max(total.numel(), 1)
    return total / max(count - (1 if correction is None else correction), 0)


def _norm(
    x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return x.square().sum(dim, keepdim).sqrt() if order == 2 and dtype is None else NotImplemented


def _extreme(best: Any, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The best value and its first place. NaN is better than any number."""
    if not x.dim():
        return NotImplemented
    value, length = best(x, dim, True), x.shape[dim]
    places = torch.arange(length, device=x.device).view(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
    place = torch.where((x == value) | (x != x), places, length).amin(dim, keepdim)
    return value if keepdim else value.squeeze(dim), place


def _place(best: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return NotImplemented if dim is None or not x.dim() else _extreme(best, x, dim, keepdim)[1]


def _softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    powers = (x - x.amax(dim, True)).exp()
    return (powers / powers.sum(dim, True)).contiguous()


def _log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    shifted = x - x.amax(dim, True)
    return (shifted - shifted.exp().sum(dim, True).log()).contiguous()


def _softmax_backward(gradient: Tensor, output: Tensor, dim: int, _: Any) -> Tensor:
    return (output * (gradient - (gradient * output).sum(dim, True))).contiguous()


def _log_softmax_backward(gradient: Tensor, output: Tensor, dim: int, _: Any) -> Tensor:
    return (gradient - output.exp() * gradient.sum(dim, True)).contiguous()


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Any:
    axes = list(range(-len(shape), 0))
    mean = x.mean(axes, True)
    centered = x - mean
    scale = ((centered * centered).mean(axes, True) + eps).rsqrt()
    y = centered * scale
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).contiguous(), mean, scale


def _layer_norm_backward(gradient: Tensor, x: Tensor, shape: Sequence[int], *rest: Any) -> Any:
    mean, scale, weight, _, wanted = rest
    axes, y = list(range(-len(shape), 0)), (x - mean) * scale
    of_y = gradient if weight is None else gradient * weight
    of_x = scale * (of_y - of_y.mean(axes, True) - y * (of_y * y).mean(axes, True))
    rows, y = (one.reshape(-1, prod(shape)) for one in (gradient, y))
    of_weight, of_bias = (part.sum(0).view(shape) for part in (rows * y, rows))
    gradients = of_x.contiguous(), of_weight, of_bias
    return tuple(
        one if is_wanted else None for one, is_wanted in zip(gradients, wanted, strict=True)
    )


_RULES: dict[str, Callable[..., Any]] = {
    "lift_fresh.default": torch.clone,  # torch.tensor(...) is new in each call, and may be changed
    "addmm.default": _addmm,
    "bmm.default": _bmm,
    "mv.default": lambda matrix, vector: (matrix * vector).sum(1, dtype=matrix.dtype),
    "dot.default": lambda one, other: (one * other).sum(dtype=one.dtype),
    "cat.default": _cat,
    "stack.default": _stack,
    "constant_pad_nd.default": _pad,
    "select_backward.default": partial(_view_backward, torch.select),
    "slice_backward.default": partial(_view_backward, torch.ops.aten.slice),
    "clamp.default": _clamp,
    "clamp.Tensor": _clamp,
    "hardtanh.default": lambda x, low=-1, high=1: _clamp(x, low, high),
    "pow.Tensor_Scalar": _pow,
    "div.Tensor_mode": _div,
    "mean.default": _mean,
    "mean.dim": _mean,
    "var.correction": _var,
    "std.correction": lambda *args, **kwargs: _var(*args, **kwargs).sqrt(),
    "linalg_vector_norm.default": _norm,
    "max.default": torch.amax,
    "min.default": torch.amin,
    "max.dim": partial(_extreme, torch.amax),
    "min.dim": partial(_extreme, torch.amin),
    "argmax.default": partial(_place, torch.amax),
    "argmin.default": partial(_place, torch.amin),
    "_softmax.default": _softmax,
    "_log_softmax.default": _log_softmax,
    "_softmax_backward_data.default": _softmax_backward,
    "_log_softmax_backward_data.default": _log_softmax_backward,
    "native_layer_norm.default": _layer_norm,
    "native_layer_norm_backward.default": _layer_norm_backward,
}
