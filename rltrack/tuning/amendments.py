"""Changing a study as it is resumed: a larger total, other ranges, more configs to try."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rltrack.analysis.trials import Row, read_trials
from rltrack.config.settings import SPACE, Setting, from_assignment, from_values
from rltrack.config.tune_schema import TuneConfig
from rltrack.config.user_code import pack
from rltrack.config.validation import validate
from rltrack.errors import InputError
from rltrack.storage.home import Home
from rltrack.storage.record import RunRecord
from rltrack.tuning.definition import Amendment, Definition, show_params
from rltrack.tuning.ranges import check_range, check_trainable, with_tries
from rltrack.tuning.resolve import with_ranges
from rltrack.tuning.resources import check_footprint
from rltrack.tuning.sampling import Suggester
from rltrack.tuning.strategies import strategy_for


@dataclass(frozen=True, kw_only=True)
class Changes:
    trials: int | None = None
    budget: int | None = None
    space: Mapping[str, Any] | Sequence[str] = ()
    """Ranges by key, or texts such as `agent.lr=log(1e-4, 1e-2)`."""
    tries: Mapping[str, Any] | Sequence[Any] = ()

    def __bool__(self) -> bool:
        return self.has_total or bool(self.space or self.tries)

    @property
    def has_total(self) -> bool:
        return self.trials is not None or self.budget is not None


def amend(
    definition: Definition, changes: Changes, name: str, home: Home, *, has_searched: bool = False
) -> Definition:
    """Raises InputError unless every change can be applied. Nothing is stored.

    A study that `has_searched` is still running, but is amended like a finished one.
    """
    study = RunRecord.find(home.find(name))
    rows = read_trials(study) if study else []
    new = _with_space(definition, _settings_of(changes.space))
    new = with_tries(new, _listed(changes.tries))
    added = new.tune.tries[len(definition.tune.tries) :]
    tried = {new.identity(row["params"]): row for row in rows if row["params"]}
    for one in added:
        if row := tried.get(new.identity(one)):
            raise InputError(f"Trial {row['number']} has tried that: {show_params(row['params'])}.")
        if study and strategy_for(new).has_tried_untuned(study.folder) and new.is_untuned(one):
            raise InputError("That is the untuned config, which is in the race already.")

    if changes.has_total:
        new = _with_new_totals(new, changes, name, study)
    elif (has_searched or (study and study.is_finished)) and not _ran_out_of_points(
        definition, rows
    ):
        if added:
            new = new.with_tune(trials=len(rows) + len(added), budget=None)
        if changes.space:
            logging.getLogger("rltrack").warning(
                "Warning: %r has reached its total, so nothing is drawn from the new ranges until "
                "you raise --budget or --trials.",
                name,
            )
    n_trials = len(rows) + sum(new.identity(one) not in tried for one in new.tune.tries)
    if new.tune.trials and n_trials > new.tune.trials:
        if changes.has_total:
            raise InputError(f"That total leaves no room to --try: it takes {n_trials} trials.")
        new = new.with_tune(trials=n_trials)
    notes = [Amendment(trials=len(rows), **one) for one in _differences(definition, new)]
    return new.model_copy(update={"amendments": [*definition.amendments, *notes]})


def _ran_out_of_points(definition: Definition, rows: Sequence[Row]) -> bool:
    """Whether a finished study ended before its total, because it had tried every config."""
    has_trials_left = not definition.tune.trials or len(rows) < definition.tune.trials
    return has_trials_left and Suggester(definition, [row["params"] for row in rows]).is_exhausted()


def _with_new_totals(
    definition: Definition, changes: Changes, name: str, study: RunRecord | None
) -> Definition:
    """A total that is given alone is the only limit from then on."""
    given = validate(
        TuneConfig, {"trials": changes.trials, "budget": changes.budget}, [], ("tune",)
    )
    tune, spent = definition.tune, study.summary.race.get("runs") if study else None
    n_trials = tune.trials or (len(read_trials(study)) if study else 0)
    if given.trials and given.trials < n_trials:
        raise InputError(f"--trials is the new total, and {name!r} is already set to {n_trials}.")
    if given.budget and given.budget < (least := tune.budget or spent or 0):
        raise InputError(f"--budget is the new total, and {name!r} is already at {least:g} runs.")
    new = strategy_for(definition.with_tune(trials=given.trials, budget=given.budget)).fit_budget()
    if given.budget and new.tune.trials and new.tune.trials < n_trials:
        raise InputError(
            f"--budget is the new total. {given.budget} runs pay for {new.tune.trials} trials, and "
            f"{name!r} is already set to {n_trials}."
        )
    return new


def _with_space(definition: Definition, settings: Sequence[Setting]) -> Definition:
    if not settings:
        return definition
    new = with_ranges(definition, settings)
    untuned = check_trainable(new.base)
    task = untuned.task if untuned else None
    for setting in settings:
        for plan in check_range(new, setting.path[2], task, setting).values():
            pack(plan.config)  # what cannot reach a worker is refused now
    if not new.is_remote:
        check_footprint(new, None)
    return new


def _settings_of(space: Mapping[str, Any] | Sequence[str]) -> list[Setting]:
    if isinstance(space, Mapping):
        return from_values({".".join(SPACE): space}, "space", "keyword") if space else []
    return [one for text in _listed(space) for one in from_assignment(text, "--space")]


def _listed(given: Any) -> list[Any]:
    return [given] if given and isinstance(given, str | Mapping) else list(given)


def _differences(old: Definition, new: Definition) -> list[dict[str, Any]]:
    before, after = old.tune.as_data(), new.tune.as_data()
    pairs = [(key, before["space"].get(key), text) for key, text in after["space"].items()]
    pairs += [("try", None, show_params(one)) for one in new.tune.tries[len(old.tune.tries) :]]
    pairs += [(key, getattr(old.tune, key), getattr(new.tune, key)) for key in ("budget", "trials")]
    return [
        {"key": key, "before": one, "after": other} for key, one, other in pairs if one != other
    ]
