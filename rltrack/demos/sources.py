"""Getting the demonstrations that a config names. An experiment records them only once."""

import hashlib
import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from rltrack.config.command import Config
from rltrack.config.env_names import short_name
from rltrack.config.python_objects import modules_named
from rltrack.config.schema import DemosConfig, EnvConfig, RunConfig
from rltrack.core.references import MINARI, is_reference, load_reference
from rltrack.envs.adapters.base import EnvAdapter
from rltrack.envs.carryover import isolated_adapter
from rltrack.envs.factory import reporting_env_errors
from rltrack.envs.watchdog import watched
from rltrack.errors import InputError
from rltrack.storage.home import Home
from rltrack.storage.manifest import MANIFEST
from rltrack.text import cell, count

if TYPE_CHECKING:
    from rltrack.demos.transitions import Demos

USUAL_EPISODES = 20

_FOLDER = "demos"
_SHAPES_TRANSITIONS = ("id", "kwargs", "wrappers", "action_mask", "atari_preprocessing")


@contextmanager
def opened_for_demos(env: EnvConfig) -> Iterator[EnvAdapter]:
    precise = env.model_copy(update={"normalize_obs": True})  # which keeps float64 observations
    with (
        watched(env, logging.getLogger("rltrack").warning),
        reporting_env_errors(env, "failed in a demonstration"),
        isolated_adapter(precise, seed=0) as adapter,
    ):
        adapter.check()  # an env may show its masks only once it runs
        yield adapter


def collect(
    wanted: DemosConfig, adapter: EnvAdapter, max_steps: int, home: Path, *, trust: bool = False
) -> "Demos":
    # These bring torch, which an experiment without demonstrations may not need.
    from rltrack.demos.controller import Controller
    from rltrack.demos.datasets import read_dataset
    from rltrack.demos.transitions import check_spaces
    from rltrack.policies.loading import LoadedPolicy, load

    source = wanted.source
    if source.startswith(MINARI):
        return read_dataset(source.removeprefix(MINARI), wanted.episodes, adapter)
    if source.endswith(".py"):
        raise InputError(f"Name the controller in that file, as in {source}:rule.")
    if re.search(r"-v\d+$", source) and not (is_reference(source) or Home(home).has(source)):
        raise InputError(f"There is no run {source!r}. For a dataset, write {MINARI}{source}.")
    if is_reference(source) and not source.endswith(".pt"):  # which may begin with C:
        function, title = load_reference(source), f"the controller {short_name(source)}"
    else:
        function, title = load(source, trust=trust, home=home), f"the policy of {source!r}"
    if isinstance(function, LoadedPolicy):
        check_spaces(function, adapter.observations, adapter.actions, f"T{title[1:]}")
    return Controller(function, title, adapter).play(wanted.episodes or USUAL_EPISODES, max_steps)


def collect_for(config: RunConfig, home: Path, *, trust: bool = False) -> "Demos":
    assert config.demos
    with opened_for_demos(config.env) as adapter:
        return collect(config.demos, adapter, config.eval.max_steps, home, trust=trust)


def files_for(
    configs: Iterable[Config], home: Path, *, trust: bool = False, kept_in: Path | None = None
) -> dict[str, bytes]:
    """What a new experiment keeps, by path in its folder. Configs share a file where they can."""
    return {
        name: (kept_in and stored_for(one, kept_in))
        or collect_for(one, home, trust=trust).as_bytes()
        for name, one in by_file(configs).items()
    }


def by_file(configs: Iterable[Config]) -> dict[str, RunConfig]:
    """For each file of demonstrations, one of the configs that share it."""
    return {_file_of(config): config for config in _with_demos(configs)}


def controllers_of(configs: Iterable[Config]) -> list[str]:
    """The files and modules of the functions that demonstrate."""
    parts = (config.model_dump(include={"demos"}) for config in _with_demos(configs))
    return [module for part in parts for module in modules_named(part)]


def changes_recording(key: str) -> bool:
    """Whether configs that differ in this key need demonstrations of their own."""
    return key.startswith(("demos.episodes", *(f"env.{name}" for name in _SHAPES_TRANSITIONS)))


def stored_for(config: RunConfig, folder: Path) -> bytes | None:
    """The file that is kept for this config by the experiment that `folder` is in, if any."""
    for top in (folder, *folder.parents) if config.demos else ():
        if (top / MANIFEST).exists():
            path = top / _file_of(config)
            return _read(path, path.stat().st_mtime_ns) if path.exists() else None
    return None


def summary_of(demos: "Demos") -> str:
    returns = demos.returns()
    size = f"{count(len(returns), 'episode')}, {count(len(demos), 'step')}"
    return f"{size}, mean return {cell(fmean(returns))}"


def _with_demos(configs: Iterable[Config]) -> list[RunConfig]:
    return [config for config in configs if isinstance(config, RunConfig) and config.demos]


def _file_of(config: RunConfig) -> str:
    data = config.as_params()
    env = [data["env"][key] for key in _SHAPES_TRANSITIONS]
    identity = json.dumps([data["demos"]["source"], data["demos"]["episodes"], env], sort_keys=True)
    return f"{_FOLDER}/{hashlib.sha256(identity.encode()).hexdigest()[:16]}.npz"


@lru_cache(maxsize=4)
def _read(path: Path, modified: int) -> bytes:
    """The jobs of a sweep share one copy."""
    return path.read_bytes()
