"""Every private or experimental torch name in use, so an upgrade has one place to check."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.fx import GraphModule
from torch.utils._python_dispatch import TorchDispatchMode


class DispatchMode(TorchDispatchMode):
    """Sees each operator that runs inside it, those of a backward pass too."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import Dynamo, which takes seconds


def name_arguments(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments by their names in the schema, with defaults for omitted scalars."""
    schema = operator._schema.arguments
    defaults = {one.name: one.default_value for one in schema if str(one.type) == "number"}
    return defaults | {one.name: value for one, value in zip(schema, args, strict=False)} | kwargs


def changed_arguments(operator: Any) -> list[str]:
    """Return the names of the arguments that the operator changes in place."""
    if torch.Tag.inplace_view in operator.tags:
        return []
    arguments = operator._schema.arguments
    return [one.name for one in arguments if one.alias_info and one.alias_info.is_write]


def record(function: Callable[..., Any], arguments: Sequence[Tensor]) -> GraphModule:
    """The operations that `function` performs on `arguments`, its backward pass included."""
    graph = _make_fx(function, arguments)
    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.replace_all_uses_with(node.args[0])  # vmap has no rule for it, and it is done with
        graph.graph.erase_node(node)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def record_pure(function: Callable[..., Any], arguments: Sequence[Tensor]) -> GraphModule:
    """As `record`, in operations that change nothing in place, so that vmap can batch them."""
    copy = {torch.ops.aten.copy.default: lambda old, new: new.to(old).expand_as(old).clone()}
    return _make_fx(torch.func.functionalize(function), arguments, copy)


def _make_fx(
    function: Callable[..., Any], arguments: Sequence[Tensor], decompositions: Any = None
) -> GraphModule:
    from torch.fx.experimental import proxy_tensor

    # It would note a fake tensor beside each operation, which takes half its time and is not used.
    with patch.object(proxy_tensor, "extract_val", lambda *_, **__: None):
        return proxy_tensor.make_fx(function, decompositions)(*arguments)


def times_changed(tensor: Tensor) -> int:
    return tensor._version


def tables_of(module: nn.Module) -> tuple[list[dict[Any, Any]], list[dict[Any, Any]]]:
    """The dicts that hold its parameters, buffers and children, and those of its hooks."""
    forward = [module._forward_pre_hooks, module._forward_hooks]
    backward = [module._backward_pre_hooks, module._backward_hooks]
    return [module._parameters, module._buffers, module._modules], [*forward, *backward]


def hooks_getter(tensor: Tensor) -> Callable[[], object]:
    return partial(getattr, tensor, "_backward_hooks")


def forget_cublas_workspaces() -> None:
    torch._C._cuda_clearCublasWorkspaces()


def has_triton() -> bool:
    """Whether Triton is installed, and supports this GPU."""
    from torch.utils._triton import has_triton

    return has_triton()


def fuse(graph: GraphModule, arguments: Sequence[Tensor]) -> Callable[..., object]:
    """The graph as Triton kernels between the matrix products."""
    from torch._inductor import compile

    # By default Inductor times the forms of a sum or a product and keeps the fastest. They round
    # differently, so a run would not repeat.
    settings = {"deterministic": True, "shape_padding": False, "triton.autotune_pointwise": False}
    with warnings.catch_warnings(action="ignore"):
        copies = [tensor.clone() for tensor in arguments]
        program: Any = compile(graph, list(copies), settings)
        program(*copies)  # which builds and loads the kernels
    return program


_MODULE_BOOKKEEPING = frozenset(vars(torch.nn.Module()))


def attributes_of(value: Any) -> dict[str, Any]:
    """`vars`, with a module's parameters, buffers and children in place of torch's bookkeeping."""
    if not isinstance(value, torch.nn.Module):
        return dict(vars(value))
    plain = {name: field for name, field in vars(value).items() if name not in _MODULE_BOOKKEEPING}
    return {**value._parameters, **value._buffers, **value._modules, **plain}
