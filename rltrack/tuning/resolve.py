"""From a user's settings to a checked `Definition`. No other part of a study reads settings.

`define_study` is the outline, and its steps follow in order.
"""

import inspect
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from rltrack.commands.checks import check_command
from rltrack.commands.results import threshold_for
from rltrack.config.command import CommandConfig, Config
from rltrack.config.env_names import is_unity, short_name
from rltrack.config.ranges import as_choice, parse_range
from rltrack.config.resolve import (
    callbacks,
    components,
    is_command,
    preset_for,
    resolve,
    resolve_command,
    with_preset,
)
from rltrack.config.schema import RunConfig, check_counts
from rltrack.config.secrets import References
from rltrack.config.settings import SPACE, Setting, from_values, latest, merge, secrets_of
from rltrack.config.tune_schema import TuneConfig
from rltrack.config.user_code import pack
from rltrack.config.validation import validate
from rltrack.config.variables import Secrets, has_reference, is_choice, leaves
from rltrack.core.objective import Objective
from rltrack.core.options import takes_encoder
from rltrack.core.references import UNITY, anchor, is_reference
from rltrack.core.registry import call_with, registry
from rltrack.engines.devices import n_cores
from rltrack.errors import InputError
from rltrack.execution.pool import is_remote
from rltrack.storage.home import Home
from rltrack.training.checks import exclusive_if_needed, warn_if_no_update
from rltrack.training.gpu_placement import place
from rltrack.training.plan import Plan, warn_of
from rltrack.training.warm_start import check_warm_start, shaped_like_init, with_given_options
from rltrack.tuning.definition import ENCODER_CHOOSERS, SWAPPABLE, Definition, check_searchable
from rltrack.tuning.objectives import is_metric, load_objective, split_direction
from rltrack.tuning.pruning import choose_pruner, pruner_for
from rltrack.tuning.ranges import check_range, fit_own_choices, plans_for, with_tries
from rltrack.tuning.resources import check_footprint, together_wanted
from rltrack.tuning.sampling import queued_params, sampler_for, walks_grid
from rltrack.tuning.storage import anchor_storage
from rltrack.tuning.strategies import strategy_class, strategy_for

_ENV, _ENVS = ("env", "id"), ("tune", "envs")


def define_study(settings: Sequence[Setting], home: Home) -> Definition:
    """Raises InputError for a study that could not run."""
    if is_command(settings):
        parsed = _parse_command(settings)
    else:
        parsed = parse_settings(shaped_like_init(settings, home))
    with parsed.errors_at("seeds"):
        strategy_for(parsed.definition).check_seeds()
    if parsed.plan:
        check_warm_start(parsed.plan, home)
    for key, text in parsed.definition.tune.space.items():
        with parsed.errors_at(f"tune.space.{key}"):
            check_searchable(key)
            parse_range(text)
    definition = _check_search(parsed)
    if parsed.plan and parsed.has_default_space:
        definition = fit_own_choices(definition, parsed.plan.task)
    with parsed.errors_at("tune.budget"):
        definition = strategy_for(definition).fit_budget()
    plans, task = {}, None
    if parsed.plan:
        plan = plans["the untuned config"] = _placed(definition, parsed.plan)
        base = definition.base.model_copy(
            update={"device": plan.config.device, "engine": plan.engine()}
        )
        definition, task = definition.model_copy(update={"base": base}), plan.task

    for key in definition.tune.space:
        plans |= check_range(definition, key, task, parsed.origins.get(f"tune.space.{key}"))
    for one in plans.values():
        pack(one.config)  # what cannot reach a worker is refused now
    definition = _fit_trials(with_tries(definition, parsed.tries))
    if not definition.is_remote:
        check_footprint(definition, definition.tune.workers)
    if parsed.plan:
        warn_of(plan.ignored)
    for who, one in plans.items():
        if warn_if_no_update(one, who):
            break
    return definition


def _placed(definition: Definition, plan: Plan) -> Plan:
    tune, n_jobs = definition.tune, strategy_for(definition).max_parallel_jobs()
    cpu_workers = min(tune.workers or n_jobs, n_jobs, n_cores())
    together = 1 if definition.is_remote else together_wanted(definition, tune.workers)
    in_all = max(strategy_for(definition).cost().total // len(plan.config.seeds), 1)
    return place(plan, in_all, cpu_workers, together, is_remote=definition.is_remote)


def check_search_loads(definition: Definition) -> None:
    """Check that the objectives, the sampler and the pruner can still be loaded."""
    for text in definition.tune.objective:
        load_objective(text)
    sampler_for(definition, 0)
    pruner_for(definition)


@dataclass(frozen=True)
class ParsedSettings:
    """The settings, typed and with defaults, but not yet checked as a whole."""

    definition: Definition
    plan: Plan | None
    """The untuned config's plan. A script has none."""
    origins: Mapping[str, Setting]
    """What decided each key that was set, such as `tune.pruner` or `tune.space.agent.lr`."""
    tries: Sequence[Any]
    """The configs of --try, unchecked. They are not in the definition yet."""
    has_default_space: bool
    """Whether no space was given, so that the components' built-in ranges are searched."""

    @contextmanager
    def errors_at(self, key: str) -> Iterator[None]:
        """Prefix an InputError with the flag or the line that set `key`."""
        try:
            yield
        except InputError as error:
            if key not in self.origins:
                raise
            raise self.origins[key].error(error) from error.__cause__


def parse_settings(given: Sequence[Setting]) -> ParsedSettings:
    settings = _with_defaults(_split_envs(given))
    origins = {setting.key: setting for setting in settings}
    values, written = merge(settings), merge(settings, as_written=True)

    config = resolve(settings)
    plan = exclusive_if_needed(Plan(config))
    check_counts(plan.config)
    tune = validate(TuneConfig, values.get("tune", {}), settings, ("tune",))
    if config.env.normalize_obs == "auto" and any(_sees_images(plan, env) for env in tune.envs[1:]):
        plan = _with_env(plan, normalize_obs=False)
    if any(_is_exclusive(plan, env) for env in tune.envs[1:]):  # one config serves them all
        plan = _with_env(plan, exclusive=True)
    space = _without_pinned(tune.space or _default_ranges(settings, plan), origins)
    if takes_encoder(plan.agent.Config):
        space = _with_anchored_encoders(space, origins)
    tries, has_default_space = tune.tries, not tune.space
    tune = _with_absolute_paths(tune, origins).model_copy(update={"space": space, "tries": []})
    params = plan.config.as_params()
    definition = Definition(
        base=with_given_options(plan, settings, searched=space),
        tune=_concealed(
            tune, written.get("tune", {}), plan.config.references, secrets_of(settings)
        ),
        given={kind: _given(values.get(kind, {}), params[kind]) for kind in SWAPPABLE},
    )
    return ParsedSettings(definition, plan, origins, tries, has_default_space)


def _parse_command(given: Sequence[Setting]) -> ParsedSettings:
    settings = _with_defaults(_split_envs(given))
    origins = {setting.key: setting for setting in settings}
    tune = validate(TuneConfig, merge(settings).get("tune", {}), settings, ("tune",))
    config = check_command(resolve_command(settings), is_local=not is_remote(tune.scheduler))
    config.check_takes("seed", "a study could not test its winner on fresh seeds")
    if tune.envs:
        config.check_takes("env", "it would run the same on each")
    space, tries = _without_pinned(tune.space, origins, "params.lr"), tune.tries
    tune = _with_absolute_paths(tune, origins).model_copy(update={"space": space, "tries": []})
    written = merge(settings, as_written=True).get("tune", {})
    tune = _concealed(tune, written, config.references, secrets_of(settings))
    definition = Definition(base=config, tune=tune, given={})
    return ParsedSettings(definition, None, origins, tries, has_default_space=False)


def with_ranges(definition: Definition, settings: Sequence[Setting]) -> Definition:
    """Each setting lies under `tune.space`, and adds a range or replaces one."""
    ranges = {setting.path[2]: setting.value for setting in settings}
    if definition.takes_encoder:
        ranges = _with_anchored_encoders(ranges, {setting.key: setting for setting in settings})
    tune, base = definition.tune, definition.base
    written = tune.as_data() | {"space": tune.as_data()["space"] | ranges}
    tune = tune.model_copy(update={"space": tune.space | ranges})
    if isinstance(base, RunConfig) and base.init:  # or the warm start would undo what a trial sets
        searched = {key.split(".")[1] for key in ranges if key.startswith("agent.")}
        base = base.model_copy(update={"init_keeps": sorted(searched.union(base.init_keeps))})
    tune = _concealed(tune, written, base.references, definition.secrets)
    return definition.model_copy(update={"base": base, "tune": tune})


def _split_envs(given: Sequence[Setting]) -> list[Setting]:
    """With the first env as `env.id`, and all of them in `tune.envs`.

    One config is wanted for all, so a preset applies only if it is every env's.
    """
    named = [one for one in given if one.path in (_ENV, _ENVS) and one.written]
    env_list = next((one for one in reversed(named) if one.path == _ENVS or _names(one)[1:]), None)
    if not env_list or (named[-1].layer != env_list.layer and named[-1].path == _ENV):
        return [one for one in given if one.path != _ENVS]
    each = [replace(env_list, path=_ENV, written=name) for name in _names(env_list)]
    others = [one for one in given if one.path not in (_ENV, _ENVS)]
    if is_command(given):
        listed = {"tune.envs": [one.value for one in each]}
        return [*others, each[0], *from_values(listed, env_list.origin, env_list.layer)]
    configs = [resolve([*others, one]) for one in each]
    ids = [config.env.id for config in configs]
    if len(set(map(short_name, ids))) < len(ids):
        raise env_list.error("Two of the envs have the same name.")
    paths = dict.fromkeys(path for config in configs for path in config.env.import_paths)
    shared: dict[str, object] = {"tune.envs": ids}
    presets = [preset_for([*others, one]) for one in each]
    is_forced = latest(given, "preset") and configs[0].preset == "auto"
    if any(preset != presets[0] for preset in presets) and not is_forced:
        shared["preset"] = "none"
    # In the file layer, this key would mean that rltrack wrote the file.
    found = from_values({"env.import_paths": list(paths)}, env_list.origin, "preset")
    return [*others, each[0], *from_values(shared, env_list.origin, env_list.layer), *found]


def _names(setting: Setting) -> list[object]:
    """A path may have a comma of its own."""
    written = setting.written
    if isinstance(written, list | tuple):
        return list(written)
    if not isinstance(written, str):
        return [written]
    path = written.removeprefix(UNITY) if is_unity(written) else written.rpartition(":")[0]
    if path and os.path.exists(setting.folder / path):  # noqa: PTH110  (a name may be too long)
        return [written]
    return [name.strip() for name in written.split(",") if name.strip()]


def _with_defaults(given: Sequence[Setting]) -> list[Setting]:
    """Add the preset and the strategy's defaults.

    A budget in a flag or a keyword replaces a file's number of trials, and the other way round.
    """
    asked = validate(TuneConfig, merge(given).get("tune", {}), given, ("tune",))
    is_race = not latest(given, "seeds") if asked.race is None else asked.race
    strategy = strategy_class(is_race)
    is_script = is_command(given)
    defaults = from_values(strategy.defaults, "the default", "preset")
    settings = [*defaults, *(given if is_script else with_preset(given))]

    settled: dict[str, Any] = {"tune.race": is_race}
    totals = {one.key: one for one in given if one.key in ("tune.trials", "tune.budget")}
    if not (asked.trials or asked.budget):
        settled |= strategy.default_total
    elif asked.trials and asked.budget and len({one.layer for one in totals.values()}) > 1:
        settled |= {key: None for key, one in totals.items() if one.layer == "file"}
    if strategy.min_evaluations and not (
        is_script or any(one.key == "eval.every" for one in given)
    ):
        config = resolve(settings)  # a short run needs evaluations to be stopped at
        if config.eval.every * strategy.min_evaluations > config.steps:
            settled["eval.every"] = max(config.steps // strategy.min_evaluations, 1)
    return [*settings, *from_values(settled, "the default", "preset")]


def _sees_images(plan: Plan, env: str) -> bool:
    return _with_env(plan, id=env, normalize_obs=False).task.sees_images


def _is_exclusive(plan: Plan, env: str) -> bool:
    return bool(exclusive_if_needed(_with_env(plan, id=env)).config.env.exclusive)


def _with_env(plan: Plan, **changes: Any) -> Plan:
    return Plan(plan.config.model_copy(update={"env": plan.config.env.model_copy(update=changes)}))


def _default_ranges(settings: Sequence[Setting], plan: Plan) -> dict[str, str]:
    listed = [(f"callbacks.{key}", callback) for key, callback in callbacks(settings).items()]
    if encoder := plan.config.agent.chosen_encoder():
        listed.append(("agent.encoder", (encoder.name, encoder.load("encoder")[0])))
    left_out = {("agent", option) for option in plan.agent_options.unsearched_options()}
    return {
        f"{prefix}.{option}": text
        for prefix, (_, component) in (*components(settings).items(), *listed)
        for option, text in component.Config.search_ranges().items()
        if (prefix, option) not in left_out
    }


def _with_anchored_encoders(
    space: dict[str, Any], origins: Mapping[str, Setting]
) -> dict[str, Any]:
    folders = {key: setting.folder for key, setting in origins.items()}
    return space | {
        key: _with_anchored_names(space[key], folders.get(".".join((*SPACE, key)), Path.cwd()))
        for key in space.keys() & ENCODER_CHOOSERS
    }


def _with_anchored_names(choice: Any, folder: Path) -> Any:
    """A choice of encoders, with absolute paths so that the study resumes from any folder."""

    def settle(one: Any) -> Any:
        if isinstance(one, dict) and "name" in one:
            return one | {"name": settle(one["name"])}
        return anchor(one, folder) if isinstance(one, str) else one

    with suppress(InputError):  # the checks say what is wrong with it
        values = parse_range(choice).examples()
        if (settled := list(map(settle, values))) != values:
            return as_choice(settled)
    return choice


def _without_pinned(
    ranges: Mapping[str, Any], origins: Mapping[str, Setting], example: str = "agent.lr"
) -> dict[str, Any]:
    space = dict(ranges)
    for key in ranges:
        pin, searched = origins.get(key), origins.get(".".join((*SPACE, key)))
        if pin and pin.layer in ("flag", "keyword"):
            if not (searched and searched.layer == pin.layer):
                del space[key]
            # A script's value is the untuned one, as is any in Python or in a file.
            elif pin.layer == "flag" and not key.startswith("params."):
                raise pin.error(f"{key} cannot be both set and searched ({searched.origin}).")
    if not space:
        raise InputError(
            f"There is nothing to search. Add, say, --space '{example}=log(1e-4, 1e-2)'."
        )
    return space


def _with_absolute_paths(tune: TuneConfig, origins: Mapping[str, Setting]) -> TuneConfig:
    """With absolute paths, and registered names in lower case."""

    def settle(key: str, name: str) -> str:
        folder = origins[key].folder if key in origins else Path.cwd()
        return anchor(name, folder) if is_reference(name) else name.lower()

    objectives = [
        direction + (name if is_metric(name) else settle("tune.objective", name))
        for direction, name in map(split_direction, tune.objective)
    ]
    settled = {
        "objective": objectives,
        "sampler": settle("tune.sampler", tune.sampler),
        "pruner": settle("tune.pruner", tune.pruner),
        "storage": tune.storage and anchor_storage(tune.storage),
    }
    return tune.model_copy(update=settled)


def _given(options: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, with the references that are `stored` for them."""
    concealed = {path[0] for path, leaf in leaves(stored) if has_reference(leaf)}
    return {key: stored[key] if key in concealed else value for key, value in options.items()}


def _concealed(tune: TuneConfig, written: Any, base: References, kept: Secrets) -> TuneConfig:
    """Secrets among the choices become references, which is all that Optuna gets to see."""
    found = References(secrets={**kept, **base.secrets}, declared=base.declared)
    choices = {}
    for key, text in tune.space.items():
        with suppress(InputError):  # the checks say what is wrong with it
            if is_choice(SPACE, text):
                values = parse_range(text).examples()
                concealed = [found.conceal(one, tuple(key.split("."))) for one in values]
                choices[key] = text if concealed == values else as_choice(concealed)
    written = written if isinstance(written, dict) else {}
    ranges = written["space"] if isinstance(written.get("space"), dict) else {}
    tune = tune.model_copy(update={"space": tune.space | choices})
    return tune.written_as(written | {"space": ranges | choices}, found.secrets)


def _check_search(parsed: ParsedSettings) -> Definition:
    """Load the objectives, the sampler and the pruner, and settle which pruner is used."""
    definition = parsed.definition
    base = definition.base
    if isinstance(base, CommandConfig):
        thresholds = {env or "The script": threshold_for(base, env) for env in definition.env_names}
    else:
        assert parsed.plan
        plans = plans_for(definition, base) if definition.tune.envs else [parsed.plan]
        thresholds = {plan.env_name: plan.threshold for plan in plans}
    with parsed.errors_at("tune.objective"):
        if definition.tune.envs and len(definition.tune.objective) > 1:
            raise InputError("A study of several envs takes one objective.")
        objectives = [_objective(text, definition.base) for text in definition.tune.objective]
    with parsed.errors_at("tune.sampler"):
        sampler_for(definition, 0)
    with parsed.errors_at("tune.pruner"):
        pruner_for(definition)
        pruner = choose_pruner(definition, objectives, is_given="tune.pruner" in parsed.origins)
    for objective, (env, threshold) in product(objectives, thresholds.items()):
        if objective.check:
            facts = {"env": env, "threshold": threshold, "pruner": pruner}
            with parsed.errors_at("tune.objective"):
                call_with(objective.check, f"The check of {objective.label}", **facts)
    return definition.with_tune(pruner=pruner)


def _objective(text: str, config: Config) -> Objective:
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


def _may_be_logged(key: str, config: Config) -> bool:
    """The keys of rltrack's own metrics all have a slash. Other code may log anything."""
    if isinstance(config, CommandConfig):
        return bool(key) and not key.endswith(".py")
    agent = config.agent.name
    has_other_code = is_reference(agent) or not registry().find("agent", agent).is_built_in
    return (
        bool(key)
        and not key.endswith(".py")
        and ("/" in key or has_other_code or bool(config.callbacks))
    )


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
