"""The Python that the Zoo's files hold in strings, read without running it."""

import ast
from typing import Any

from rltrack.errors import InputError


def read_mapping(key: str, value: Any) -> dict[str, Any]:
    """From a mapping, or text like `dict(net_arch=[64], activation_fn=nn.ReLU)`."""
    if isinstance(value, str):
        try:
            value = _value_of(ast.parse(value.strip(), mode="eval").body)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
            raise InputError(
                f"{key} should hold only dict(...), lists, numbers, text and names."
            ) from error
    if not isinstance(value, dict):
        raise InputError(f"{key} should be a mapping, as in dict(a=1).")
    return dict(value)


def _value_of(node: ast.expr | None) -> Any:
    """A name such as `nn.ReLU` becomes its last word."""
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {one.arg: _value_of(one.value) for one in keywords}
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_value_of, keys), map(_value_of, values), strict=True))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value_of(item) for item in items]
        case ast.Name(id=name) | ast.Attribute(attr=name, value=ast.Name() | ast.Attribute()):
            return name
    return ast.literal_eval(node)  # type: ignore[arg-type]
