"""Train and tune reinforcement-learning agents with Optuna, tracked in MLflow."""

import logging
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from rltrack import escapes, mesa

if TYPE_CHECKING:
    from rltrack.analysis.results import RunResult, StudyResult, SweepResult
    from rltrack.analysis.verbs import compare, plot
    from rltrack.api import ablate, resume, sweep, train, tune
    from rltrack.checkup.doctor import doctor
    from rltrack.errors import InputError, RunFailedError
    from rltrack.escapes import printable
    from rltrack.notebook.collecting import gc
    from rltrack.notebook.differing import diff
    from rltrack.notebook.finding import get, runs
    from rltrack.notebook.labelling import note, rename, tag
    from rltrack.notebook.packing import pack
    from rltrack.notebook.removing import restore, rm
    from rltrack.notebook.syncing import sync
    from rltrack.notebook.unpacking import import_
    from rltrack.plugin.agent import Agent, Batch, Update
    from rltrack.plugin.baselines import Baseline
    from rltrack.plugin.buffer import Buffer
    from rltrack.plugin.callback import Callback, Run
    from rltrack.plugin.episode import Episode
    from rltrack.plugin.hooks import hookimpl
    from rltrack.plugin.logger import (
        Histogram,
        LiveLogger,
        Logger,
        MediaLogger,
        Picture,
        Point,
        RunInfo,
    )
    from rltrack.plugin.noise import Noise
    from rltrack.plugin.objective import Evaluations, Objective, SeedResult
    from rltrack.plugin.options import Options, option
    from rltrack.plugin.registry import component
    from rltrack.plugin.rows import Rows
    from rltrack.plugin.saving import saves
    from rltrack.plugin.schedule import OffPolicyConfig, OnPolicyConfig
    from rltrack.plugin.task import Arrays, Task
    from rltrack.policies.loading import load
    from rltrack.policies.scoring import evaluate
    from rltrack.replay.buffer import ReplayBuffer
    from rltrack.replay.sum_tree import SumTree
    from rltrack.store.mlflow_store import MlflowStore
    from rltrack.tracking.track import track

# Names load on first use, so that `rltrack --help` and plugin discovery import no torch.
_EXPORTS = {
    "analysis.results": ["RunResult", "StudyResult", "SweepResult"],
    "analysis.verbs": ["compare", "plot"],
    "api": ["ablate", "resume", "sweep", "train", "tune"],
    "checkup.doctor": ["doctor"],
    "errors": ["InputError", "RunFailedError"],
    "escapes": ["printable"],
    "notebook.collecting": ["gc"],
    "notebook.differing": ["diff"],
    "notebook.finding": ["get", "runs"],
    "notebook.labelling": ["note", "rename", "tag"],
    "notebook.packing": ["pack"],
    "notebook.removing": ["restore", "rm"],
    "notebook.syncing": ["sync"],
    "notebook.unpacking": ["import_"],
    "plugin.agent": ["Agent", "Batch", "Update"],
    "plugin.baselines": ["Baseline"],
    "plugin.buffer": ["Buffer"],
    "plugin.callback": ["Callback", "Run"],
    "plugin.episode": ["Episode"],
    "plugin.hooks": ["hookimpl"],
    "plugin.logger": [
        "Histogram",
        "LiveLogger",
        "Logger",
        "MediaLogger",
        "Picture",
        "Point",
        "RunInfo",
    ],
    "plugin.noise": ["Noise"],
    "plugin.objective": ["Evaluations", "Objective", "SeedResult"],
    "plugin.options": ["Options", "option"],
    "plugin.registry": ["component"],
    "plugin.rows": ["Rows"],
    "plugin.saving": ["saves"],
    "plugin.schedule": ["OffPolicyConfig", "OnPolicyConfig"],
    "plugin.task": ["Arrays", "Task"],
    "policies.loading": ["load"],
    "policies.scoring": ["evaluate"],
    "replay.buffer": ["ReplayBuffer"],
    "replay.sum_tree": ["SumTree"],
    "store.mlflow_store": ["MlflowStore"],
    "tracking.track": ["track"],
}

__all__ = [
    "Agent",
    "Arrays",
    "Baseline",
    "Batch",
    "Buffer",
    "Callback",
    "Episode",
    "Evaluations",
    "Histogram",
    "InputError",
    "LiveLogger",
    "Logger",
    "MediaLogger",
    "MlflowStore",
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
    "SumTree",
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
    "rename",
    "restore",
    "resume",
    "rm",
    "runs",
    "saves",
    "sweep",
    "sync",
    "tag",
    "track",
    "train",
    "tune",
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
