"""From a request to a study's definition, refusing whatever could not work."""

import inspect
from collections.abc import Sequence

from rltrack.config.limits import check_count, check_counts
from rltrack.config.ranges import Interval, label, parse_range
from rltrack.config.schema import RunConfig
from rltrack.config.settings import Setting
from rltrack.config.shipment import pack
from rltrack.config.tune_schema import MOST_TRIALS
from rltrack.engines.devices import n_cores
from rltrack.errors import InputError
from rltrack.plugin.extensions import call_with
from rltrack.plugin.objective import Objective
from rltrack.plugin.references import is_reference
from rltrack.plugin.registry import registry
from rltrack.store.home import Home
from rltrack.training.first_update import warn_if_no_update
from rltrack.training.placement import place
from rltrack.training.plan import Plan
from rltrack.training.tasks import warn_of
from rltrack.training.warm_start import check_warm_start
from rltrack.tuning.definition import Definition, choosers_of
from rltrack.tuning.footprint import check_footprint
from rltrack.tuning.objectives import is_metric, load_objective, split_direction
from rltrack.tuning.request import Request, read_request
from rltrack.tuning.samplers import grid, pruner_for, sampler_for, walks_grid

_SEARCHABLE = ("agent.", "buffer.", "noise.", "callbacks.", "env.")
_FIXED = ("agent.name", "env.id")


def define_study(settings: Sequence[Setting], home: Home) -> Definition:
    request = read_request(settings)
    check_warm_start(request.plan, home)
    definition = _settle_search(request)
    tune = definition.tune
    is_remote = tune.scheduler not in (None, "none")
    cpu_workers = min(tune.workers or tune.trials, tune.trials, n_cores())
    plan = place(request.plan, cpu_workers, is_remote=is_remote)
    placed = {"device": plan.config.device, "engine": plan.engine()}
    definition = definition.model_copy(update={"base": definition.base.model_copy(update=placed)})

    plans = {"the untuned config": plan}
    for key in tune.space:
        plans |= _check_range(definition, key, request.origins.get(f"tune.space.{key}"))
    for one in plans.values():
        pack(one.config)  # what cannot reach a worker is refused now
    definition = with_trials(definition, tune.trials)
    if not is_remote:
        check_footprint(definition, tune.workers)
    warn_of(plan.ignored)
    for who, one in plans.items():
        if warn_if_no_update(one, who):
            break
    return definition


def with_trials(definition: Definition, trials: int) -> Definition:
    """A grid has no more trials than points."""
    check_count("--trials", trials, MOST_TRIALS)
    if walks_grid(definition):
        trials = min(trials, len(grid(definition)))
    return definition.with_tune(trials=trials)


def check_search_loads(definition: Definition) -> None:
    """Before a resume: a file or a plugin may have gone since."""
    for text in definition.tune.objective:
        load_objective(text)
    sampler_for(definition, 0)
    pruner_for(definition)


def _settle_search(request: Request) -> Definition:
    """Try the objectives, the sampler and the pruner."""
    definition, plan = request.definition, request.plan
    with request.blaming("tune.objective"):
        objectives = [_objective(text, definition.base) for text in definition.tune.objective]
    with request.blaming("tune.sampler"):
        sampler_for(definition, 0)
    with request.blaming("tune.pruner"):
        pruner_for(definition)
        pruner = _choose_pruner(request, objectives)
    for objective in objectives:
        if objective.check:
            facts = {"env": plan.env_name, "threshold": plan.threshold, "pruner": pruner}
            with request.blaming("tune.objective"):
                call_with(objective.check, f"The check of {objective.label}", **facts)
    return definition.with_tune(pruner=pruner)


def _objective(text: str, config: RunConfig) -> Objective:
    name = split_direction(text)[1]
    if is_metric(name) and not _may_be_logged(name, config):
        known = [entry for entry in registry().extensions if entry.kind == "objective"]
        problem = registry().not_found("objective", name, known)
        raise InputError(f"{problem} A metric, such as test/is_success, can be one too.")
    objective = load_objective(text)
    try:
        inspect.signature(objective.score).bind("a result")
    except TypeError:
        raise InputError(f"The objective {name} should take one argument, a SeedResult.") from None
    return objective


def _may_be_logged(key: str, config: RunConfig) -> bool:
    """The keys of rltrack's own metrics all have a slash. Other code may log anything."""
    agent = config.agent.name
    has_other_code = is_reference(agent) or not registry().find("agent", agent).is_built_in
    return (
        bool(key)
        and not key.endswith(".py")
        and ("/" in key or has_other_code or bool(config.callbacks))
    )


def _choose_pruner(request: Request, objectives: Sequence[Objective]) -> str:
    """The default gives way where there is nothing to prune on."""
    pruner, is_chosen = request.definition.tune.pruner, "tune.pruner" in request.origins
    if len(objectives) > 1:
        obstacle = "Optuna cannot prune with several objectives"
    elif not request.definition.base.eval.every:
        obstacle = "with eval.every at 0 there are no evaluations to prune on"
    else:
        return pruner if is_chosen or objectives[0].so_far else "none"
    if is_chosen and pruner != "none":
        raise InputError(f"{obstacle}. Set tune.pruner to none.")
    return "none"


def _check_range(definition: Definition, key: str, setting: Setting | None) -> dict[str, Plan]:
    """The plans of trials at the ends of the range, each under words that say which."""
    plans, origin = {}, setting.origin if setting else f"the range of {key}"
    try:
        if not key.startswith(_SEARCHABLE) or key in _FIXED:
            raise InputError(f"{key} cannot be searched: only the options of components and env.")
        values = parse_range(definition.tune.space[key])
        # An option may belong to a component that is itself one of several choices.
        contexts = [
            {chooser: choice}
            for chooser in choosers_of(key)
            if chooser in definition.tune.space
            for choice in parse_range(definition.tune.space[chooser]).examples()
        ]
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
    if walks_grid(definition) and isinstance(values, Interval) and not values.is_whole:
        raise InputError(f"{origin}: a grid needs choice(...) or int(...) for {key}.")
    return plans
