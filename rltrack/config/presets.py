"""Presets: settings that are known to suit an agent on an env."""

import logging
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from rltrack.config.env_names import find_spec, short_name
from rltrack.config.settings import Setting, from_values
from rltrack.config.yaml_io import read_yaml
from rltrack.errors import InputError
from rltrack.plugin.holders import OWN_PACKAGE
from rltrack.plugin.references import BUILT_IN
from rltrack.plugin.registry import registry


@dataclass(frozen=True)
class Preset:
    agents: list[str]
    envs: list[str]
    """Ids, or patterns that match an id or an entry point, like `gymnasium.envs.mujoco.*`."""
    config: dict[str, Any]
    measured: bool = False
    fallback: bool = False
    """Whether it is only for envs that no other preset matches."""

    def settings(self) -> list[Setting]:
        return from_values(self.config, f"the preset for {self.agents[0]}", "preset")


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
    return replace(preset, agents=[_usable_name(BUILT_IN + agent) for agent in preset.agents])


def _usable_name(agent: str) -> str:
    is_built_in = agent.startswith(BUILT_IN)
    return registry().usable_name(registry().find("agent", agent)) if is_built_in else agent


def presets_of(agent: str) -> list[Preset]:
    name = _usable_name(agent)
    return [preset for preset in all_presets() if name in preset.agents]


def find_preset(agent: str, env: str) -> Preset | None:
    """The preset that names this env, or else one whose pattern matches it, or a fallback."""
    spec = find_spec(env)
    names = [short_name(env), str(spec.entry_point) if spec else env]
    of_agent = sorted(presets_of(agent), key=lambda preset: preset.fallback)
    exact = [preset for preset in of_agent if names[0] in preset.envs]
    general = [
        preset
        for preset in of_agent
        if any(fnmatchcase(name, pattern) for name in names for pattern in preset.envs)
    ]
    return next(iter(exact or general), None)
