"""From settings to a study's definition, refusing whatever could not work."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from rltrack.config.concealing import References
from rltrack.config.limits import check_count, check_counts
from rltrack.config.ranges import Interval, label, parse_range
from rltrack.config.resolve import components, resolve, with_preset
from rltrack.config.settings import SPACE, Setting, from_values, latest, merge, secrets_of
from rltrack.config.tune_schema import MOST_TRIALS, TuneConfig
from rltrack.config.validation import validate
from rltrack.config.variables import has_reference, is_choice, leaves
from rltrack.engines.devices import n_cores
from rltrack.errors import InputError
from rltrack.store.home import Home
from rltrack.training.first_update import warn_if_no_update
from rltrack.training.given_options import with_given_options
from rltrack.training.placement import place
from rltrack.training.plan import Plan
from rltrack.training.warm_start import check_warm_start
from rltrack.tuning.definition import SWAPPABLE, Definition
from rltrack.tuning.footprint import check_footprint
from rltrack.tuning.samplers import grid
from rltrack.tuning.storage import anchor_storage

DEFAULT_SEEDS = "0-2"
_SEARCHABLE = ("agent.", "buffer.", "noise.", "env.")
_FIXED = ("agent.name", "env.id")


def define_study(given: Sequence[Setting], home: Home) -> Definition:
    seeds = from_values({"seeds": DEFAULT_SEEDS}, "the default", "preset")
    settings = [*seeds, *with_preset(given)]
    plan = Plan(resolve(settings))
    check_counts(plan.config)
    check_warm_start(plan, home)
    merged = merge(settings)
    tune = validate(TuneConfig, merged.get("tune", {}), settings, ("tune",))
    space = _choose_space(tune, settings)
    storage = tune.storage and anchor_storage(tune.storage)
    tune = tune.model_copy(update={"space": space, "storage": storage})
    tune = _concealed(_settle_pruner(tune, plan, settings), plan.config.references, settings)
    is_remote = tune.scheduler not in (None, "none")
    cpu_workers = min(tune.workers or tune.trials, tune.trials, n_cores())
    plan = place(plan, cpu_workers, is_remote=is_remote)

    base = with_given_options(plan, settings, searched=space)
    definition = Definition(
        base=base.model_copy(update={"engine": plan.engine(n_runs=tune.trials)}),
        tune=tune,
        given={
            kind: _given(merged.get(kind, {}), plan.config.as_params()[kind]) for kind in SWAPPABLE
        },
    )
    plans = {"the untuned config": plan}
    for key in space:
        plans |= _check_range(definition, key, settings)
    if "steps_to_solve" in tune.objective and plan.threshold is None:
        raise InputError(f"{plan.env_name} has no threshold for solved. Set stop.threshold.")
    if tune.sampler == "cmaes" and len(tune.objective) > 1:
        raise InputError("The cmaes sampler takes one objective. Use tpe, gp or random.")
    definition = with_trials(definition, tune.trials)
    if not is_remote:
        check_footprint(definition, tune.workers)
    for who, one in plans.items():
        if warn_if_no_update(one, who):
            break
    return definition


def with_trials(definition: Definition, trials: int) -> Definition:
    """A grid has no more trials than points."""
    check_count("--trials", trials, MOST_TRIALS)
    if definition.tune.sampler == "grid":
        trials = min(trials, len(grid(definition)))
    return definition.with_tune(trials=trials)


def _choose_space(tune: TuneConfig, settings: Sequence[Setting]) -> dict[str, Any]:
    own_ranges = {
        f"{kind}.{option}": text
        for kind, (_, component) in components(settings).items()
        for option, text in component.Config.search_ranges().items()
    }
    space = dict(tune.space or own_ranges)
    for pin in settings:
        if pin.layer in ("flag", "keyword") and pin.key in space:
            searched = latest(settings, *SPACE, pin.key)
            if not (searched and searched.layer == pin.layer):
                del space[pin.key]
            elif pin.layer == "flag":  # in Python, as in a file, the value is the untuned one
                raise pin.error(f"{pin.key} cannot be both set and searched ({searched.origin}).")
    if not space:
        raise InputError(
            "There is nothing to search. Add, say, --space 'agent.lr=log(1e-4, 1e-2)'."
        )
    return space


def _given(options: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, with the references that are `stored` for them."""
    concealed = {path[0] for path, leaf in leaves(stored) if has_reference(leaf)}
    return {key: stored[key] if key in concealed else value for key, value in options.items()}


def _concealed(tune: TuneConfig, base: References, settings: Sequence[Setting]) -> TuneConfig:
    """Secrets among the choices become references, which is all that Optuna gets to see."""
    found = References(secrets={**secrets_of(settings), **base.secrets}, declared=base.declared)
    choices = {}
    for key, text in tune.space.items():
        with suppress(InputError):  # `_check_range` says what is wrong with it
            if is_choice(SPACE, text):
                values = parse_range(text).examples()
                concealed = [found.conceal(one, tuple(key.split("."))) for one in values]
                listed = json.dumps(concealed, ensure_ascii=False)[1:-1]
                choices[key] = text if concealed == values else f"choice({listed})"
    written = merge(settings, as_written=True).get("tune", {})
    written = written if isinstance(written, dict) else {}
    ranges = written["space"] if isinstance(written.get("space"), dict) else {}
    tune = tune.model_copy(update={"space": tune.space | choices})
    return tune.written_as(written | {"space": ranges | choices}, found.secrets)


def _settle_pruner(tune: TuneConfig, plan: Plan, settings: Sequence[Setting]) -> TuneConfig:
    if len(tune.objective) > 1:
        obstacle = "Optuna cannot prune with several objectives"
    elif tune.objective == ["seconds"]:
        obstacle = "evaluations say nothing about the objective seconds"
    elif not plan.config.eval.every:
        obstacle = "with eval.every at 0 there are no evaluations to prune on"
    else:
        return tune
    asked = latest(settings, "tune", "pruner")
    if asked and asked.key == "tune.pruner" and tune.pruner != "none":
        raise asked.error(f"{obstacle}. Set tune.pruner to none.")
    return tune.model_copy(update={"pruner": "none"})


def _check_range(definition: Definition, key: str, settings: Sequence[Setting]) -> dict[str, Plan]:
    """The plans of trials at the ends of the range, each under words that say which."""
    plans, setting = {}, latest(settings, *SPACE, key)
    origin = setting.origin if setting else f"the range of {key}"
    try:
        if not key.startswith(_SEARCHABLE) or key in _FIXED:
            raise InputError(f"{key} cannot be searched: only the options of components and env.")
        values = parse_range(definition.tune.space[key])
        # An option may belong to a component that is itself one of several choices.
        chooser = f"{key.partition('.')[0]}.name"
        choices = definition.tune.space.get(chooser) if chooser != key else None
        contexts = [{chooser: name} for name in parse_range(choices).examples()] if choices else []
        context = next((one for one in contexts if definition.applies(key, one)), {})
        for value in values.examples():
            config = definition.config_for(context | {key: value}, origin)
            check_counts(config)
            plans[f"a trial with {key}={label(value)}"] = Plan(config)
    except InputError as error:
        message = str(error).removeprefix(f"{origin}: ")
        if "valid integer" in message:
            message += " Search whole numbers with int(...) or logint(...)."
        raise InputError(f"{origin}: {message}") from None
    if definition.tune.sampler == "grid" and isinstance(values, Interval) and not values.is_whole:
        raise InputError(f"{origin}: a grid needs choice(...) or int(...) for {key}.")
    return plans
