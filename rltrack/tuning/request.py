"""Reading what a user asks of `tune`. This is the one place in a study that looks at settings."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rltrack.config.env_names import is_unity, short_name
from rltrack.config.ranges import as_choice, parse_range
from rltrack.config.resolve import callbacks, components, preset_for, resolve, with_preset
from rltrack.config.schema import check_counts
from rltrack.config.secrets import References
from rltrack.config.settings import SPACE, Setting, from_values, latest, merge, secrets_of
from rltrack.config.tune_schema import TuneConfig
from rltrack.config.validation import validate
from rltrack.config.variables import Secrets, has_reference, is_choice, leaves
from rltrack.core.options import takes_encoder
from rltrack.core.references import UNITY, anchor, is_reference
from rltrack.errors import InputError
from rltrack.training.checks import exclusive_if_needed
from rltrack.training.plan import Plan
from rltrack.training.warm_start import with_given_options
from rltrack.tuning.definition import ENCODER_CHOOSERS, SWAPPABLE, Definition
from rltrack.tuning.objectives import is_metric, split_direction
from rltrack.tuning.race import Rules
from rltrack.tuning.storage import anchor_storage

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


_ENV, _ENVS = ("env", "id"), ("tune", "envs")


def split_envs(given: Sequence[Setting]) -> list[Setting]:
    """With the first env as `env.id`, and all of them in `tune.envs`.

    One config is wanted for all, so a preset applies only if it is every env's.
    """
    named = [one for one in given if one.path in (_ENV, _ENVS) and one.written]
    listing = next((one for one in reversed(named) if one.path == _ENVS or _names(one)[1:]), None)
    if not listing or (named[-1].layer != listing.layer and named[-1].path == _ENV):
        return [one for one in given if one.path != _ENVS]
    each = [replace(listing, path=_ENV, written=name) for name in _names(listing)]
    others = [one for one in given if one.path not in (_ENV, _ENVS)]
    configs = [resolve([*others, one]) for one in each]
    ids = [config.env.id for config in configs]
    if len(set(map(short_name, ids))) < len(ids):
        raise listing.error("Two of the envs have the same name.")
    paths = dict.fromkeys(path for config in configs for path in config.env.import_paths)
    shared: dict[str, object] = {"tune.envs": ids}
    presets = [preset_for([*others, one]) for one in each]
    insists = latest(given, "preset") and configs[0].preset == "auto"
    if any(preset != presets[0] for preset in presets) and not insists:
        shared["preset"] = "none"
    # As a file's, this key would mean that rltrack wrote the file.
    found = from_values({"env.import_paths": list(paths)}, listing.origin, "preset")
    return [*others, each[0], *from_values(shared, listing.origin, listing.layer), *found]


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


@dataclass(frozen=True)
class Request:
    """A study as it was asked for: typed and with defaults, but not yet checked as a whole."""

    definition: Definition
    plan: Plan
    """Of the untuned config."""
    origins: Mapping[str, Setting]
    """What decided each key that was set, such as `tune.pruner` or `tune.space.agent.lr`."""
    tries: Sequence[Any]
    """As they were given. The definition has none yet."""
    has_own_space: bool
    """Whether the ranges are the components' own."""

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        """Begin an error with where `key` was set."""
        try:
            yield
        except InputError as error:
            if key not in self.origins:
                raise
            raise self.origins[key].error(error) from error.__cause__


def read_request(given: Sequence[Setting]) -> Request:
    settings = with_defaults(split_envs(given))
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
    if tune.race and len(plan.config.seeds) > 1:
        raise origins["seeds"].error("A race counts its seeds up from one. Name only the first.")
    space = _without_pinned(tune.space or _own_ranges(settings, plan), origins)
    if takes_encoder(plan.agent.Config):
        space = _with_anchored_encoders(space, origins)
    tries, has_own_space = tune.tries, not tune.space
    tune = _from_any_folder(tune, origins).model_copy(update={"space": space, "tries": []})
    params = plan.config.as_params()
    definition = Definition(
        base=with_given_options(plan, settings, searched=space),
        tune=_concealed(
            tune, written.get("tune", {}), plan.config.references, secrets_of(settings)
        ),
        given={kind: _given(values.get(kind, {}), params[kind]) for kind in SWAPPABLE},
    )
    return Request(definition, plan, origins, tries, has_own_space)


def with_ranges(definition: Definition, settings: Sequence[Setting]) -> Definition:
    """Each setting lies under `tune.space`, and adds a range or replaces one."""
    ranges = {setting.path[2]: setting.value for setting in settings}
    if definition.takes_encoder:
        ranges = _with_anchored_encoders(ranges, {setting.key: setting for setting in settings})
    tune, base = definition.tune, definition.base
    written = tune.as_data() | {"space": tune.as_data()["space"] | ranges}
    tune = tune.model_copy(update={"space": tune.space | ranges})
    if base.init:  # or the warm start would undo what a trial sets
        searched = {key.split(".")[1] for key in ranges if key.startswith("agent.")}
        base = base.model_copy(update={"init_keeps": sorted(searched.union(base.init_keeps))})
    tune = _concealed(tune, written, base.references, definition.secrets)
    return definition.model_copy(update={"base": base, "tune": tune})


def _sees_images(plan: Plan, env: str) -> bool:
    return _with_env(plan, id=env, normalize_obs=False).task.sees_images


def _is_exclusive(plan: Plan, env: str) -> bool:
    return bool(exclusive_if_needed(_with_env(plan, id=env)).config.env.exclusive)


def _with_env(plan: Plan, **changes: Any) -> Plan:
    return Plan(plan.config.model_copy(update={"env": plan.config.env.model_copy(update=changes)}))


def _own_ranges(settings: Sequence[Setting], plan: Plan) -> dict[str, str]:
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


def _without_pinned(ranges: Mapping[str, Any], origins: Mapping[str, Setting]) -> dict[str, Any]:
    space = dict(ranges)
    for key in ranges:
        pin, searched = origins.get(key), origins.get(".".join((*SPACE, key)))
        if pin and pin.layer in ("flag", "keyword"):
            if not (searched and searched.layer == pin.layer):
                del space[key]
            elif pin.layer == "flag":  # in Python, as in a file, the value is the untuned one
                raise pin.error(f"{key} cannot be both set and searched ({searched.origin}).")
    if not space:
        raise InputError(
            "There is nothing to search. Add, say, --space 'agent.lr=log(1e-4, 1e-2)'."
        )
    return space


def _from_any_folder(tune: TuneConfig, origins: Mapping[str, Setting]) -> TuneConfig:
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
