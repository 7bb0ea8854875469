"""From a request to a study's definition, refusing whatever could not work."""

import inspect
import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import product

from rltrack.config.ranges import parse_range
from rltrack.config.schema import RunConfig
from rltrack.config.settings import Setting
from rltrack.config.user_code import pack
from rltrack.core.objective import Objective
from rltrack.core.references import is_reference
from rltrack.core.registry import call_with, registry
from rltrack.engines.devices import n_cores
from rltrack.errors import InputError
from rltrack.storage.home import Home
from rltrack.text import count
from rltrack.training.checks import place, warn_if_no_update
from rltrack.training.plan import warn_of
from rltrack.training.warm_start import check_warm_start
from rltrack.tuning.cost import check_footprint, n_search_jobs, runs_to_confirm, together_wanted
from rltrack.tuning.definition import Definition, check_searchable
from rltrack.tuning.objectives import is_metric, load_objective, split_direction
from rltrack.tuning.ranges import check_range, fit_own_choices, plans_for, with_tries
from rltrack.tuning.request import Request, read_request
from rltrack.tuning.sampling import RACE, pruner_for, queued_params, sampler_for, walks_grid


def define_study(settings: Sequence[Setting], home: Home) -> Definition:
    request = read_request(settings)
    check_warm_start(request.plan, home)
    for key, text in request.definition.tune.space.items():
        with request.blaming(f"tune.space.{key}"):
            check_searchable(key)
            parse_range(text)
    definition = _settle_search(request)
    if request.has_own_space:
        definition = fit_own_choices(definition, request.plan.task)
    with request.blaming("tune.budget"):
        definition = with_totals(definition)
    tune, n_jobs = definition.tune, n_search_jobs(definition)
    cpu_workers = min(tune.workers or n_jobs, n_jobs, n_cores())
    together = 1 if definition.is_remote else together_wanted(definition, tune.workers)
    plan = place(request.plan, cpu_workers, together, is_remote=definition.is_remote)
    placed = {"device": plan.config.device, "engine": plan.engine()}
    definition = definition.model_copy(update={"base": definition.base.model_copy(update=placed)})

    plans = {"the untuned config": plan}
    for key in tune.space:
        setting = request.origins.get(f"tune.space.{key}")
        origin = setting.origin if setting else f"the range of {key}"
        plans |= check_range(definition, key, plan.task, origin)
    for one in plans.values():
        pack(one.config)  # what cannot reach a worker is refused now
    definition = _fit_trials(with_tries(definition, request.tries))
    if not definition.is_remote:
        check_footprint(definition, tune.workers)
    warn_of(plan.ignored)
    for who, one in plans.items():
        if warn_if_no_update(one, who):
            break
    return definition


def with_totals(definition: Definition) -> Definition:
    """Without a race, a budget stands for as many trials as it can pay for."""
    tune, n_envs, n_seeds = definition.tune, definition.n_envs, len(definition.base.seeds)
    if not tune.budget:
        return definition

    def cost(trials: int) -> int:
        return n_envs * (1 if tune.race else trials * n_seeds + runs_to_confirm(definition, trials))

    if cost(1) > tune.budget:
        advice = "" if tune.race else " Leave out `seeds`, for a race, or lower tune.confirm."
        raise InputError(
            f"A budget of {count(tune.budget, 'run')} is too small: one trial takes {cost(1)}."
            + advice
        )
    if tune.race:
        return definition
    affordable = bisect_right(range(1, (tune.trials or tune.budget) + 1), tune.budget, key=cost)
    return definition.with_tune(trials=affordable)


def _fit_trials(definition: Definition) -> Definition:
    """A grid has no more trials than points, and no study fewer than the user's own configs."""
    tune, queue = definition.tune, queued_params(definition)
    room = min(tune.trials or math.inf, (tune.budget or math.inf) / definition.n_envs)
    n_first = max((queue.index(one) + 1 for one in tune.tries), default=0)
    if n_first > room:
        raise InputError(f"The totals leave no room to --try: it takes {n_first} trials.")
    if walks_grid(definition) and tune.trials:
        return definition.with_tune(trials=min(tune.trials, len(queue)))
    return definition


def check_search_loads(definition: Definition) -> None:
    """Before a resume: a file or a plugin may have gone since."""
    for text in definition.tune.objective:
        load_objective(text)
    sampler_for(definition, 0)
    pruner_for(definition)


def _settle_search(request: Request) -> Definition:
    """Try the objectives, the sampler and the pruner."""
    definition = request.definition
    plans = plans_for(definition, definition.base) if definition.tune.envs else [request.plan]
    with request.blaming("tune.objective"):
        if definition.tune.envs and len(definition.tune.objective) > 1:
            raise InputError("A study of several envs takes one objective.")
        objectives = [_objective(text, definition.base) for text in definition.tune.objective]
    with request.blaming("tune.sampler"):
        sampler_for(definition, 0)
    with request.blaming("tune.pruner"):
        pruner_for(definition)
        pruner = _choose_pruner(request, objectives)
    for objective, plan in product(objectives, plans):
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
    tune, is_chosen = request.definition.tune, "tune.pruner" in request.origins
    pruner = RACE if tune.race and not is_chosen else tune.pruner
    if pruner == RACE and not tune.race:
        raise InputError("The pruner race is for a race. Leave out `seeds`, or choose another.")
    if len(objectives) > 1:
        obstacle = "Optuna cannot prune with several objectives"
    elif tune.envs:
        obstacle = "one env's evaluations say too little to prune a trial of several"
    elif not request.definition.base.eval.every:
        obstacle = "with eval.every at 0 there are no evaluations to prune on"
    else:
        return pruner if is_chosen or objectives[0].so_far else "none"
    if is_chosen and pruner != "none":
        raise InputError(f"{obstacle}. Set tune.pruner to none.")
    return "none"
