"""The hooks that a plugin implements. It names its module in the entry-point group `rltrack`.

A component is given as a class, or as a "module:Class" string that is imported on first use.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pluggy

hookspec = pluggy.HookspecMarker("rltrack")
hookimpl = pluggy.HookimplMarker("rltrack")


@hookspec
def rltrack_agents() -> Mapping[str, type | str]:
    """Subclasses of `rltrack.Agent`, by name."""
    return {}


@hookspec
def rltrack_buffers() -> Mapping[str, type | str]:
    """Subclasses of `rltrack.Buffer`, by name."""
    return {}


@hookspec
def rltrack_noises() -> Mapping[str, type | str]:
    """Subclasses of `rltrack.Noise`, by name."""
    return {}


@hookspec
def rltrack_loggers() -> Mapping[str, type | str]:
    """Subclasses of `rltrack.Logger`, by name."""
    return {}


@hookspec
def rltrack_callbacks() -> Mapping[str, type | str]:
    """Subclasses of `rltrack.Callback`, by name."""
    return {}


@hookspec
def rltrack_encoders() -> Mapping[str, type | str]:
    """Subclasses of `rltrack.nn.Encoder`, by name."""
    return {}


@hookspec
def rltrack_presets() -> Iterable[Path]:
    """YAML files of presets."""
    return ()
