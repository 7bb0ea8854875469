"""Finding what an env's name stands for, without making the env."""

from pathlib import PurePath
from typing import TYPE_CHECKING

from rltrack.config.env_imports import explain_missing_module, load_env_module
from rltrack.errors import InputError, suggest
from rltrack.plugin.objects import is_object
from rltrack.plugin.references import UNITY, is_reference

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

_PACKAGES = {
    **dict.fromkeys(["minigrid", "babyai"], "minigrid"),
    **dict.fromkeys(["highway", "merge", "roundabout", "parking", "intersection"], "highway_env"),
}
_PETTINGZOO_FACTORIES = ("parallel_env", "env", "raw_env")


def is_unity(name: str) -> bool:
    return name.startswith(UNITY)


def find_spec(name: str) -> "EnvSpec | None":
    """The registered env that is named, in any letter case; None for a factory or a build."""
    import gymnasium  # listing runs needs only `short_name`

    if is_unity(name) or is_object(name):
        return None
    source, _, env_id = name.rpartition(":")
    if is_reference(name):
        module = load_env_module(source)  # which may register envs
        if hasattr(module, env_id) or env_id.isidentifier():
            return None
    if env_id not in gymnasium.registry:
        _register_atari(env_id)
    specs = {known.lower(): spec for known, spec in gymnasium.registry.items()}
    if spec := specs.get(env_id.lower()):
        return spec
    stem = env_id.lower().rpartition("-v")[0] or env_id.lower()
    versions = sorted(spec.id for key, spec in specs.items() if key.rpartition("-v")[0] == stem)
    hint = f"Did you mean {versions[-1]!r}?" if versions else suggest(env_id, gymnasium.registry)
    if package := _PACKAGES.get(env_id.lower().partition("-")[0]):
        hint = hint if source else f"Name the package that registers it: {package}:{env_id}."
    fallback = "Give a Gymnasium id, package.module:Factory, ./file.py:Factory or unity:PATH."
    raise InputError(f"There is no env {env_id!r}. {hint or fallback}")


def canonical_name(name: str) -> str:
    source, colon, _ = name.rpartition(":")
    spec = find_spec(name)
    return name if spec is None else f"{source}{colon}{spec.id}"


def short_name(name: str) -> str:
    """An env's or a component's name without its module or file."""
    source, _, last = name.rpartition(":")
    if is_unity(name) and not source.endswith(".py"):
        return PurePath(last).stem
    if source and last in _PETTINGZOO_FACTORIES and not is_object(name):
        # Every module has one, so the module tells more.
        return PurePath(source).stem if source.endswith(".py") else source.rpartition(".")[2]
    return last


def _register_atari(env_id: str) -> None:
    try:
        import ale_py  # noqa: F401
    except ModuleNotFoundError as error:
        if env_id.lower().startswith("ale/") or "noframeskip" in env_id.lower():
            explain_missing_module(error, env_id)
