"""Each element-wise operation in C, by the names that torch's schemas give its arguments.

{f} is the suffix of a function for the type at hand. The macros are in prelude.h.
"""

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
