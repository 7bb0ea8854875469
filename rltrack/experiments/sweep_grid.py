"""From what a sweep is asked for to its cells, refusing what cannot work."""

import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from rltrack.commands.checks import check_command
from rltrack.config.command import Config, agent_in, env_in
from rltrack.config.env_names import short_name
from rltrack.config.ranges import Choice, as_choice, parse_range
from rltrack.config.resolve import components, is_command, resolve, resolve_command, with_preset
from rltrack.config.schema import check_count, check_counts
from rltrack.config.secrets import Storable
from rltrack.config.settings import (
    Setting,
    dotted,
    from_file,
    from_values,
    latest,
    merge,
    secrets_of,
)
from rltrack.config.tune_schema import Together
from rltrack.config.typed_values import readable
from rltrack.config.user_code import pack
from rltrack.config.validation import validate
from rltrack.config.yaml_io import KeyPath, read_yaml
from rltrack.core.options import option
from rltrack.engines.devices import gpus_for
from rltrack.errors import InputError
from rltrack.execution.pool import is_remote
from rltrack.redaction import redact_arguments
from rltrack.storage.home import Home
from rltrack.text import cell, param
from rltrack.training.checks import exclusive_if_needed, warn_if_no_update
from rltrack.training.gpu_placement import place, seconds_on_a_core
from rltrack.training.job import shape_of
from rltrack.training.memory import Load, check_memory
from rltrack.training.plan import Plan
from rltrack.training.pool_sizing import (
    default_workers,
    most_that_fit,
    together_for,
    warn_if_remote,
)
from rltrack.training.warm_start import check_warm_start, shaped_like_init, with_given_options

Axis: TypeAlias = list[list[Setting]]
"""The settings that each of its values stands for."""

_VARY = ("sweep", "vary")
_AXES: dict[KeyPath, str] = {("agent", "name"): "agent", ("env", "id"): "env"}
_SHARED = (
    "name",
    "seeds",
    "loggers",
    "log_code",
    "experiment",
    "device",
    "threads",
    "slurm",
    "sweep",
    "tune",
)
_MOST_CELLS = 1000
_BATCH = "agent.batch_size"


@dataclass
class Grid:
    """The settings that all cells share, and the values along each axis."""

    shared: list[Setting] = field(default_factory=list)
    axes: dict[str, Axis] = field(default_factory=dict)
    """`agent`, `env`, and each key that is varied."""

    @classmethod
    def of(cls, target: Sequence[Any], *, has_command: bool = False) -> Self:
        """From `FILE`, or from `AGENTS ENVS`."""
        grid = cls()
        match target:
            case [] if has_command:
                pass
            case [agents, envs]:
                grid.axes = {"agent": _axis("agent", _listed(agents), "")}
                grid.axes["env"] = _axis("env", _listed(envs), "")
            case [str() | Path() as file] if Path(file).suffix or Path(file).exists():
                grid._read(Path(file))
            case _:
                raise InputError(
                    "Give agents and envs, as in `dqn,ppo CartPole-v1,Acrobot-v1`, or a YAML file."
                )
        return grid

    def run_on(self, **options: Any) -> None:
        """The keys under `sweep` that have a flag of their own."""
        for key, value in options.items():
            self.shared += [] if value is None else from_values({f"sweep.{key}": value}, f"--{key}")

    def vary(self, given: Mapping[str, Any] | Sequence[str]) -> None:
        """From a mapping, or from texts such as `agent.lr=choice(1e-3, 3e-4)`."""
        if isinstance(given, Mapping):
            for key, values in dotted(given).items():
                self._vary(key, values, f"vary {key}")
            return
        for text in [given] if isinstance(given, str) else given:
            key, _, values = (part.strip() for part in text.partition("="))
            self._vary(key, values, f"--vary {redact_arguments([text])[0]}")

    def _read(self, file: Path) -> None:
        origins = {}
        for setting in from_file(file):
            if setting.path[:2] == _VARY:
                origins[".".join(setting.path[2:])] = setting.origin
            elif key := _AXES.get(setting.path):
                self.axes[key] = _axis(key, _listed(setting.written), setting.origin, file.parent)
            else:
                self.shared.append(setting)
        # A setting's key has lost its letter case, which an env's argument needs.
        for key, values in dotted(read_yaml(file).data).items():
            if key.lower().startswith("sweep.vary") and values not in ({}, None):
                key = key[len("sweep.vary.") :]
                self._vary(key, values, origins.get(key.lower(), str(file)), file.parent)

    def _vary(self, key: str, values: Any, origin: str, folder: Path | None = None) -> None:
        try:
            if not key or key.lower().partition(".")[0] in _SHARED:
                raise InputError(f"{key or 'that'} cannot be varied. Vary a key such as agent.lr.")
            axis = _axis(key, _values(values), origin, folder)
        except InputError as error:
            raise InputError(f"{origin}: {str(error).removeprefix(f'{origin}: ')}") from None
        if axis[0][0].path in _AXES and len(axis[0]) == 1:
            key = _AXES[axis[0][0].path]
        self.axes[key] = axis


def _values(given: Any) -> Sequence[Any]:
    if isinstance(given, list | tuple | range | np.ndarray):
        return list(given)
    if isinstance(given, str) and (listed := re.fullmatch(r"\[(.*)\]", given, re.DOTALL)):
        given = f"choice({listed[1]})"
    if isinstance(values := parse_range(given), Choice):
        return values.values
    if not values.is_whole or values.is_log or values.high - values.low >= 1000:
        raise InputError("a sweep needs each value listed, as in choice(1e-3, 3e-4), or int(1, 4).")
    return range(int(values.low), int(values.high) + 1)


def _listed(given: Any) -> Sequence[Any]:
    if isinstance(given, str):
        return [part for part in re.split(r"\s*,\s*", given.strip()) if part]
    return given if isinstance(given, list | tuple) else [given]


def _axis(key: str, values: Sequence[Any], origin: str, folder: Path | None = None) -> Axis:
    if not values:
        raise InputError(f"A sweep needs at least one value of {key}.")
    axis = [from_values({key: value}, origin) for value in values]
    return [[replace(one, folder=folder or one.folder) for one in own] for own in axis]


class SweepConfig(Storable):
    _path: ClassVar[KeyPath] = ("sweep",)

    workers: int | None = option(
        None, "Processes; null is one per core, at most 4 per GPU", gt=0, le=1024
    )
    together: Together = option("auto", "Cells that a worker trains at once; auto is 1 on a CPU")
    scheduler: str | None = option(None, "slurm, or a Dask scheduler's address; null runs here")


@dataclass(frozen=True)
class Cell:
    method: str
    """Its agent, and the varied values that are not its env's: `dqn agent.lr=0.001`."""
    varied: dict[str, Any]
    config: Config

    @cached_property
    def label(self) -> str:
        of_env = [f"{k}={param(v)}" for k, v in self.varied.items() if _is_of_env(k)]
        env = short_name(env_in(self.config.as_params()))
        return cell(" ".join([self.method, *(["on", env] if env else []), *of_env]))


@dataclass(frozen=True)
class Sweep:
    cells: Sequence[Cell]
    config: SweepConfig


def define_sweep(grid: Grid, home: Home) -> Sweep:
    """A cell whose parts do not go together is kept, and fails alone. A wrong key is refused."""
    if stray := latest(grid.shared, "tune"):
        raise stray.error("the keys under tune are for `rltrack tune`.")
    own = [setting for setting in grid.shared if setting.path[0] == "sweep"]
    config = validate(SweepConfig, merge(own).get("sweep", {}), own, ("sweep",))
    config = config.written_as(merge(own, as_written=True).get("sweep", {}), secrets_of(own))
    shared = [setting for setting in grid.shared if setting.path[0] != "sweep"]
    check_count("The number of cells", math.prod(map(len, grid.axes.values())), _MOST_CELLS)

    if is_command([*shared, *(one for own in grid.axes.get("command", []) for one in own)]):
        return _of_a_command(shared, grid, config)

    # Given all the batch sizes as a range, the fallback preset picks one n_steps for every cell.
    sizes = [one.value for settings in grid.axes.get(_BATCH, []) for one in settings]
    ranges = from_values({f"tune.space.{_BATCH}": as_choice(sizes)}, "") if sizes else []

    cells: list[Cell] = []
    plans, failures, seen = [], [], set[str]()
    for settings, varied in _combinations(shared, grid):
        resolved = resolve(with_preset(shaped_like_init([*settings, *ranges], home)))
        made = _cell(resolved, varied)
        if (text := made.config.model_dump_json()) in seen:
            continue
        seen.add(text)
        check_counts(resolved)
        if any(made.label == other.label for other in cells):  # or their seeds would be pooled
            made = replace(made, method=f"{made.method} (cell {len(cells)})")
        try:
            plans.append(plan := exclusive_if_needed(Plan(resolved)))
        except InputError as error:
            failures.append(f"{made.label}: {error}")
        else:
            check_warm_start(plan, home)
            pack(resolved)  # what cannot reach a worker is refused now
            warn_if_no_update(plan, made.label)
            made = _with(made, with_given_options(plan, settings), engine=plan.engine())
        cells.append(made)
    if not plans:
        raise InputError("\n".join(["No cell of this sweep can be trained.", *failures[:5]]))
    for failure in failures:
        logging.getLogger("rltrack").warning("Warning: this cell will fail. %s", failure)
    return _placed(cells, plans, config)


def _of_a_command(shared: Sequence[Setting], grid: Grid, config: SweepConfig) -> Sweep:
    cells: dict[str, Cell] = {}
    for chosen in product(*grid.axes.values()):
        varied = [one for settings in chosen for one in settings]
        own = resolve_command([*shared, *varied])
        for key in ("env", "steps"):
            if len(grid.axes.get(key, ())) > 1:
                own.check_takes(key, f"varying {key} would do nothing")
        if not cells:
            check_command(own, is_local=not is_remote(config.scheduler))
        made = _cell(own, [one.key for one in varied])
        if any(made.label == other.label for other in cells.values()):
            made = replace(made, method=f"{made.method} (cell {len(cells)})")
        cells.setdefault(own.model_dump_json(), made)
    workers = config.workers
    if not is_remote(config.scheduler):  # each gets its share of the cores
        workers = min(workers or default_workers(own), len(cells) * len(own.seeds))
    return Sweep(list(cells.values()), config.model_copy(update={"workers": workers}))


def _combinations(
    shared: Sequence[Setting], grid: Grid
) -> Iterator[tuple[list[Setting], list[str]]]:
    """Each cell's settings, and its varied keys. An agent gets only the options that it has."""
    named = [grid.axes.get(key, [[]]) for key in ("agent", "env")]
    others = [axis for key, axis in grid.axes.items() if key not in ("agent", "env")]
    every = [(agent, env, *rest) for agent, env in product(*named) for rest in product(*others)]
    options = [_options([*shared, *(one for own in chosen for one in own)]) for chosen in every]
    anyones = set[tuple[str, ...]]().union(*options)
    for (agent, env, *rest), own in zip(every, options, strict=True):

        def applying(settings: Sequence[Setting], lacking: Any = anyones - own) -> list[Setting]:
            return [one for one in settings if one.path[:2] not in lacking]

        varied = applying([one for settings in rest for one in settings])
        yield (
            [*applying(shared), *agent, *env, *varied],
            [one.key for one in [*agent, *env, *varied]],
        )


def _options(settings: Sequence[Setting]) -> set[tuple[str, ...]]:
    chosen = components(with_preset(settings))
    return {(kind, name) for kind, (_, one) in chosen.items() for name in one.Config.model_fields}


def _cell(config: Config, keys: Sequence[str]) -> Cell:
    data = config.as_params()  # which holds no secret
    params = dotted(readable(data))
    varied = {
        key: params[key]
        for given in keys
        for key in (given, f"{given}.name")
        if key in params and key not in ("agent.name", "env.id")
    }
    words = [
        f"{key}={short_name(value) if key.endswith('.name') else param(value)}"
        for key, value in varied.items()
        if not (_is_of_env(key) or (key.startswith("params.") and value == env_in(data)))
    ]
    return Cell(cell(" ".join([short_name(agent_in(data)), *words])), varied, config)


def _is_of_env(key: str) -> bool:
    """Such a key makes another env, not another method."""
    return key.startswith(
        ("env.kwargs.", "env.wrappers", "eval.env_kwargs.", "eval.test_env_kwargs.")
    )


def _with(made: Cell, config: Config, **changes: Any) -> Cell:
    return replace(made, config=config.model_copy(update=changes))


def _placed(cells: Sequence[Cell], plans: Sequence[Plan], config: SweepConfig) -> Sweep:
    """On one kind of device, with as many at once as are of use and fit in memory."""
    on_cluster = is_remote(config.scheduler)
    by_default = min(default_workers(plan.config) for plan in plans)
    workers = min(config.workers or by_default, len(cells))
    may_move = on_cluster or plans[0].device.type != "cpu"
    busiest = max(plans, key=seconds_on_a_core) if may_move else plans[0]
    n_alike = sum(shape_of(one.config) == shape_of(busiest.config) for one in plans)
    in_one_graph = together_for(config.together, busiest.config, n_alike, workers)
    in_one_graph = 1 if on_cluster else min(in_one_graph, max(n_alike, 1))
    busiest = place(busiest, max(n_alike, 1), workers, in_one_graph, is_remote=on_cluster)
    cells = [_with(one, one.config, device=busiest.config.device) for one in cells]
    if on_cluster:
        warn_if_remote(config.together)
        return Sweep(cells, config)
    largest = max(plans, key=lambda plan: sum(need.size for need in plan.needs))

    def check(count: int, together: int = 1) -> None:
        seeds = len(largest.config.seeds) * together
        load = Load(seeds, workers=count, gpus=gpus_for(busiest.config.device))
        check_memory(largest.needs, busiest.device, load)

    workers = most_that_fit(workers, check, "workers")
    wanted = max(together_for(config.together, one.config, len(cells), workers) for one in cells)
    together = most_that_fit(min(wanted, len(cells)), partial(check, workers), "cells together")
    return Sweep(cells, config.model_copy(update={"workers": workers, "together": together}))
