"""Finding what an env's name stands for, without making the env."""

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rltrack.errors import InputError, suggest
from rltrack.plugin.references import is_reference, load_module


def find_spec(name: str) -> EnvSpec | None:
    """The registered env that is named, in any letter case; None for a factory."""
    source, _, env_id = name.rpartition(":")
    if is_reference(name):
        module = load_module(source)  # which may register envs
        if hasattr(module, env_id) or env_id.isidentifier():
            return None
    specs = {known.lower(): spec for known, spec in gymnasium.registry.items()}
    if spec := specs.get(env_id.lower()):
        return spec
    stem = env_id.lower().rpartition("-v")[0] or env_id.lower()
    versions = sorted(spec.id for key, spec in specs.items() if key.rpartition("-v")[0] == stem)
    hint = f"Did you mean {versions[-1]!r}?" if versions else suggest(env_id, gymnasium.registry)
    fallback = "Give a Gymnasium id, package.module:Factory or ./file.py:Factory."
    raise InputError(f"There is no env {env_id!r}. {hint or fallback}")


def canonical_name(name: str) -> str:
    source, colon, _ = name.rpartition(":")
    spec = find_spec(name)
    return name if spec is None else f"{source}{colon}{spec.id}"


def short_name(name: str) -> str:
    """An env's or a component's name without its module or file."""
    return name.rpartition(":")[2]
