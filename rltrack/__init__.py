"""Train and tune reinforcement-learning agents with Optuna, tracked in MLflow."""

import logging
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from rltrack import escapes
from rltrack.system import mesa

if TYPE_CHECKING:
    from rltrack.analysis.api import compare, plot
    from rltrack.analysis.results import RunResult, StudyResult, SweepResult
    from rltrack.api import ablate, resume, sweep, train, tune
    from rltrack.core.agent import Agent, Batch, Update
    from rltrack.core.baselines import Baseline as Baseline
    from rltrack.core.buffer import Buffer, Rows
    from rltrack.core.callback import Callback, Run
    from rltrack.core.episode import Episode
    from rltrack.core.hooks import hookimpl
    from rltrack.core.logger import (
        Histogram,
        Logger,
        MediaLogger,
        Picture,
        Point,
        RunInfo,
    )
    from rltrack.core.noise import Noise
    from rltrack.core.objective import Evaluations as Evaluations
    from rltrack.core.objective import Objective, SeedResult
    from rltrack.core.options import OffPolicyConfig, OnPolicyConfig, Options, option
    from rltrack.core.registry import component
    from rltrack.core.saving import saves
    from rltrack.core.task import Arrays, Task
    from rltrack.demos.recording import record
    from rltrack.diagnostics import doctor
    from rltrack.errors import InputError, RunFailedError
    from rltrack.escapes import printable
    from rltrack.manage.archives import import_, pack
    from rltrack.manage.diff import diff
    from rltrack.manage.gc import gc
    from rltrack.manage.labels import note, rename, restore, rm, tag
    from rltrack.manage.listing import get, runs
    from rltrack.manage.stop import stop
    from rltrack.manage.sync import sync
    from rltrack.manage.watch import watch
    from rltrack.policies.evaluation import evaluate
    from rltrack.policies.loading import load
    from rltrack.replay.buffer import ReplayBuffer
    from rltrack.replay.sum_tree import SumTree as SumTree
    from rltrack.tracking.track import track

# Names load on first use, so that `rltrack --help` and plugin discovery import no torch.
_EXPORTS = {
    "analysis.api": ["compare", "plot"],
    "analysis.results": ["RunResult", "StudyResult", "SweepResult"],
    "api": ["ablate", "resume", "sweep", "train", "tune"],
    "core.agent": ["Agent", "Batch", "Update"],
    "core.baselines": ["Baseline"],
    "core.buffer": ["Buffer", "Rows"],
    "core.callback": ["Callback", "Run"],
    "core.episode": ["Episode"],
    "core.hooks": ["hookimpl"],
    "core.logger": [
        "Histogram",
        "Logger",
        "MediaLogger",
        "Picture",
        "Point",
        "RunInfo",
    ],
    "core.noise": ["Noise"],
    "core.objective": ["Evaluations", "Objective", "SeedResult"],
    "core.options": ["OffPolicyConfig", "OnPolicyConfig", "Options", "option"],
    "core.registry": ["component"],
    "core.saving": ["saves"],
    "core.task": ["Arrays", "Task"],
    "demos.recording": ["record"],
    "diagnostics": ["doctor"],
    "errors": ["InputError", "RunFailedError"],
    "escapes": ["printable"],
    "manage.archives": ["import_", "pack"],
    "manage.diff": ["diff"],
    "manage.gc": ["gc"],
    "manage.labels": ["note", "rename", "restore", "rm", "tag"],
    "manage.listing": ["get", "runs"],
    "manage.stop": ["stop"],
    "manage.sync": ["sync"],
    "manage.watch": ["watch"],
    "policies.evaluation": ["evaluate"],
    "policies.loading": ["load"],
    "replay.buffer": ["ReplayBuffer"],
    "replay.sum_tree": ["SumTree"],
    "tracking.track": ["track"],
}

# What docs/reference/python.md shows. The other names above are only for the built-in plugins.
__all__ = [
    "Agent",
    "Arrays",
    "Batch",
    "Buffer",
    "Callback",
    "Episode",
    "Histogram",
    "InputError",
    "Logger",
    "MediaLogger",
    "Noise",
    "Objective",
    "OffPolicyConfig",
    "OnPolicyConfig",
    "Options",
    "Picture",
    "Point",
    "ReplayBuffer",
    "Rows",
    "Run",
    "RunFailedError",
    "RunInfo",
    "RunResult",
    "SeedResult",
    "StudyResult",
    "SweepResult",
    "Task",
    "Update",
    "ablate",
    "compare",
    "component",
    "diff",
    "doctor",
    "evaluate",
    "gc",
    "get",
    "hookimpl",
    "import_",
    "load",
    "note",
    "option",
    "pack",
    "plot",
    "printable",
    "record",
    "rename",
    "restore",
    "resume",
    "rm",
    "runs",
    "saves",
    "stop",
    "sweep",
    "sync",
    "tag",
    "track",
    "train",
    "tune",
    "watch",
]
__version__ = version("rltrack")

mesa.shield_triton()  # before anything can import it
logging.getLogger("rltrack").addFilter(escapes.make_printable)


def __getattr__(name: str) -> Any:
    if name in ("nn", "testing"):
        return import_module(f"rltrack.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"rltrack.{module}"), name)
    raise AttributeError(f"module 'rltrack' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
