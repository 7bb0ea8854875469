"""Presets: settings that are known to suit an agent on an env, and the fallback for other envs."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain
from typing import Any

from rltrack.config.env_names import find_spec, short_name
from rltrack.config.ranges import parse_range
from rltrack.config.settings import SPACE, Setting, from_values
from rltrack.config.yaml_io import read_yaml
from rltrack.core.options import Options, parse_number
from rltrack.core.references import BUILT_IN
from rltrack.core.registry import OWN_PACKAGE, Entry, load_component, registry
from rltrack.errors import InputError

EVERY_AGENT = "*"


@dataclass(frozen=True)
class Preset:
    agents: list[str]
    """Their names, or `*` for every agent that learns."""
    envs: list[str]
    """Ids, or patterns that match an id or an entry point, like `gymnasium.envs.mujoco.*`."""
    config: dict[str, Any]
    measured: bool = False
    fallback: bool = False
    """Whether it is only for envs that no other preset matches."""
    with_demos: dict[str, Any] = field(default_factory=dict)
    """More config, for a run that has demonstrations."""

    def settings(self, *, has_demos: bool = False) -> list[Setting]:
        whose = "every agent" if EVERY_AGENT in self.agents else self.agents[0]
        parts = [self.config, self.with_demos] if has_demos else [self.config]
        origin = f"the preset for {whose}"
        return [setting for part in parts for setting in from_values(part, origin, "preset")]


@cache
def all_presets() -> list[Preset]:
    presets: list[Preset] = []
    for path, package in registry().preset_files.items():
        try:
            own = [Preset(**entry) for entry in read_yaml(path).data]
            presets += map(_for_built_ins, own) if package == OWN_PACKAGE else own
        except (InputError, TypeError) as error:
            registry().failures[str(path)] = f"not a list of presets: {error}"
            logging.getLogger("rltrack").warning("Warning: %s is not a list of presets.", path)
    return presets


def _for_built_ins(preset: Preset) -> Preset:
    """A built-in's preset does not suit a plugin's agent that has taken its name."""
    if EVERY_AGENT in preset.agents:
        return preset
    return replace(preset, agents=[_usable_name(BUILT_IN + agent) for agent in preset.agents])


def _usable_name(agent: str) -> str:
    is_built_in = agent.startswith(BUILT_IN)
    return registry().usable_name(registry().find("agent", agent)) if is_built_in else agent


def presets_of(agent: str) -> list[Preset]:
    """Return an agent's own presets, those of its base classes, and those for all agents."""
    presets = list(chain(*_by_owner(agent)))
    return [one for index, one in enumerate(presets) if one not in presets[:index]]


def find_preset(agent: str, env: str) -> Preset | None:
    """Return the preset for this env from the nearest class that has one, or else a fallback."""
    spec = find_spec(env)
    names = [short_name(env), str(spec.entry_point) if spec else env]
    fitting = []
    for presets in _by_owner(agent):
        fitting += [preset for preset in presets if names[0] in preset.envs]
        fitting += [
            preset
            for preset in presets
            if any(fnmatchcase(name, pattern) for name in names for pattern in preset.envs)
        ]
    return min(fitting, key=lambda preset: preset.fallback, default=None)


def _by_owner(agent: str) -> Iterator[list[Preset]]:
    own = load_component("agent", agent)
    yield _named(_usable_name(agent))
    for parent in own.__mro__:
        entries = [entry for entry in registry().entries if _stands_for(entry, parent)]
        for name in map(registry().usable_name, entries):
            yield [_inherited(preset, parent, own) for preset in _named(name)]
        if any(entry.is_built_in for entry in entries):  # a built-in lists all that suit it
            break
    if not own.is_baseline:
        yield _named(EVERY_AGENT)


def _named(agent: str) -> list[Preset]:
    return [preset for preset in all_presets() if agent in preset.agents]


def _stands_for(entry: Entry[Any], agent: type) -> bool:
    """It imports nothing: the module of a class that is at hand has been imported."""
    if not isinstance(entry.target, str):
        return entry.target is agent
    module, _, name = entry.target.rpartition(":")
    return entry.kind == "agent" and getattr(sys.modules.get(module), name, None) is agent


def _inherited(preset: Preset, parent: Any, child: Any) -> Preset:
    """A default that the child has changed is part of its algorithm, and so stays."""
    theirs = parent.Config.model_fields
    changed = {
        ("agent", name)
        for name, own in child.Config.model_fields.items()
        if name in theirs and own.default != theirs[name].default
    }
    if child.default_noise != parent.default_noise:
        changed.add(("noise", "name"))
    if not changed:
        return preset
    kept = [setting for setting in preset.settings() if setting.path[:2] not in changed]
    return replace(preset, config={setting.key: setting.written for setting in kept})


def without_clashes(
    preset: Sequence[Setting], given: Sequence[Setting], agent: type[Options]
) -> list[Setting]:
    """Return the preset's settings, except those that clash with what the user sets or searches."""
    own = {setting.key: setting for setting in given}
    # Only rltrack writes this key. Its files are whole, and options added since must stay off.
    is_whole = any(one.key == "env.import_paths" and one.layer == "file" for one in given)
    if is_whole and "preset" in own:
        return []

    searched = {setting.path[2] for setting in given if setting.path[:-1] == SPACE}

    def clashes(setting: Setting) -> bool:
        match setting.key:
            case "env.normalize_reward":
                return bool({"env.reward_scale", "env.clip_reward"} & {*own, *searched})
            case "env.normalize_obs":  # `auto` would be settled for the untuned encoder alone
                return bool({"agent.encoder", "agent.encoder.name"} & searched)
            case "buffer.n_step":  # hindsight relabels single steps
                chosen = own.get("buffer.name")
                return "buffer.name" in searched or str(chosen and chosen.value).lower() == "her"
            case "agent.n_steps" if "n_steps" in agent.model_fields:
                plain = agent.model_fields["n_steps"].default
                return bool(min(_largest_batch(own), plain) > setting.value)
        return False

    return [setting for setting in preset if not clashes(setting)]


def _largest_batch(own: dict[str, Setting]) -> float:
    sizes = [own["agent.batch_size"].value] if "agent.batch_size" in own else []
    if searched := own.get("tune.space.agent.batch_size"):
        with suppress(InputError):  # the study's checks say what is wrong with it
            sizes += parse_range(searched.value).examples()
    return max((parse_number(str(size)) or 0 for size in sizes), default=0)
