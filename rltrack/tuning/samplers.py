"""Making a study's sampler and pruner."""

import warnings
from typing import Any

import numpy as np
from optuna.exceptions import ExperimentalWarning
from optuna.pruners import BasePruner, NopPruner
from optuna.samplers import BaseSampler

from rltrack.errors import InputError
from rltrack.plugin.extensions import call_with, load_extension
from rltrack.plugin.registry import ExtensionKind
from rltrack.tuning.definition import Definition

RACE = "race"
"""As a pruner's name: the race's own rule, in place of one of Optuna's."""
_TRIALS_A_RUN = 2  # about what a race starts for each run of its budget


def sampler_for(definition: Definition, number: int) -> BaseSampler:
    return _make("sampler", BaseSampler, definition, seed_of_trial(definition, number))


def seed_of_trial(definition: Definition, number: int) -> int:
    """Each trial has its own seed: one seeded sampler would repeat itself after a resume."""
    return int(np.random.SeedSequence([definition.tune.seed, number]).generate_state(1)[0])


def pruner_for(definition: Definition) -> BasePruner:
    if definition.tune.pruner == RACE:
        return NopPruner()
    return _make("pruner", BasePruner, definition, definition.tune.seed)


def _make(kind: ExtensionKind, base: type, definition: Definition, seed: int) -> Any:
    tune = definition.tune
    name = getattr(tune, kind)
    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        made = call_with(
            load_extension(kind, name),
            f"The {kind} {name}",
            seed=seed,
            study_seed=tune.seed,
            n_trials=tune.trials or _TRIALS_A_RUN * (tune.budget or 1),
            n_objectives=len(tune.objective),
            n_evaluations=definition.n_evaluations,
        )
    if not isinstance(made, base):
        raise InputError(f"The {kind} {name} should give an Optuna {kind}, not {made!r:.60}.")
    return made


def walks_grid(definition: Definition) -> bool:
    """Whether the sampler asks for every point of the space to be queued."""
    return getattr(load_extension("sampler", definition.tune.sampler), "walks_grid", False)
