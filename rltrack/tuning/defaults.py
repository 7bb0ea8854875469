"""The defaults that depend on whether a study is a race."""

from collections.abc import Sequence
from typing import Any

from rltrack.config.resolve import resolve, with_preset
from rltrack.config.settings import Setting, from_values, latest, merge
from rltrack.config.tune_schema import TuneConfig
from rltrack.config.validation import validate
from rltrack.tuning.race import Rules

_RACE_DEFAULTS = {
    "seeds": 0,
    "tune.sampler": "gp",
    "tune.confirm": {"top": Rules.leaders, "n_seeds": Rules.most_seeds - 1},
}
_DEFAULT_SEEDS = "0-2"
_DEFAULT_BUDGET, _DEFAULT_TRIALS = 60, 20
_FEWEST_EVALUATIONS = 5


def with_defaults(given: Sequence[Setting]) -> list[Setting]:
    """With the preset too. A total in a flag or a keyword replaces a file's of the other kind."""
    asked = validate(TuneConfig, merge(given).get("tune", {}), given, ("tune",))
    is_race = not latest(given, "seeds") if asked.race is None else asked.race
    defaults = _RACE_DEFAULTS if is_race else {"seeds": _DEFAULT_SEEDS}
    settings = [*from_values(defaults, "the default", "preset"), *with_preset(given)]

    settled: dict[str, Any] = {"tune.race": is_race}
    totals = {one.key: one for one in given if one.key in ("tune.trials", "tune.budget")}
    if not (asked.trials or asked.budget):
        settled |= {"tune.budget": _DEFAULT_BUDGET} if is_race else {"tune.trials": _DEFAULT_TRIALS}
    elif asked.trials and asked.budget and len({one.layer for one in totals.values()}) > 1:
        settled |= {key: None for key, one in totals.items() if one.layer == "file"}
    if is_race and not any(one.key == "eval.every" for one in given):
        config = resolve(settings)  # a short run needs evaluations to be stopped at
        if config.eval.every * _FEWEST_EVALUATIONS > config.steps:
            settled["eval.every"] = max(config.steps // _FEWEST_EVALUATIONS, 1)
    return [*settings, *from_values(settled, "the default", "preset")]
