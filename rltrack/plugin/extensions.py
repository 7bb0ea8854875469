"""Loading and calling what plugins add beside components: objectives, samplers and the like."""

import inspect
from collections.abc import Callable
from typing import Any

from rltrack.errors import InputError, explain
from rltrack.plugin.references import is_reference, load_reference
from rltrack.plugin.registry import ExtensionKind, registry


def load_extension(kind: ExtensionKind, name: str) -> Any:
    """What a registered name or a reference stands for."""
    target = name if is_reference(name) else registry().find(kind, name).target
    return load_reference(target) if isinstance(target, str) else target


def call_with(function: Callable[..., Any], who: str, **offered: Any) -> Any:
    """Pass only the arguments that it names, as with a hook, so that more can be offered later."""
    try:
        signature = inspect.signature(function)
        named = {name: offered[name] for name in signature.parameters if name in offered}
        signature.bind(**named)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{who} should be a function that takes any of {', '.join(offered)} ({error})."
        ) from None
    try:
        return function(**named)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{who} failed: {explain(error)}") from error
