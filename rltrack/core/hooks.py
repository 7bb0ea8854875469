"""The hooks that a plugin implements. It names its module in the entry-point group `rltrack`.

Whatever has a name is given as itself, or as a "module:name" string that is imported on first use.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    import click

    from rltrack.core.objective import Objective, SeedResult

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
def rltrack_objectives() -> Mapping[str, "Objective | Callable[[SeedResult], float] | str"]:
    """Functions that score an `rltrack.SeedResult`, or instances of `rltrack.Objective`."""
    return {}


@hookspec
def rltrack_samplers() -> Mapping[str, Callable[..., Any] | str]:
    """Functions that make an Optuna sampler. They are called again for each trial.

    They take any of `seed`, `study_seed`, `n_trials`, `n_objectives`, `n_constraints` and
    `n_evaluations`.
    """
    return {}


@hookspec
def rltrack_pruners() -> Mapping[str, Callable[..., Any] | str]:
    """Functions that make an Optuna pruner, with the same arguments as for a sampler."""
    return {}


@hookspec
def rltrack_commands() -> Mapping[str, "click.Command | str"]:
    """Subcommands of `rltrack`, by name."""
    return {}


@hookspec
def rltrack_presets() -> Iterable[Path]:
    """YAML files of presets."""
    return ()
