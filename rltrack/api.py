"""The command line's verbs, for Python."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from rltrack.analysis.results import Result, RunResult, StudyResult, SweepResult, read_result
from rltrack.config.python_objects import Objects, recall
from rltrack.config.settings import Setting, from_arguments, from_values
from rltrack.config.zoo import with_zoo
from rltrack.core.objects import objects_in
from rltrack.core.registry import using_plugin_names
from rltrack.errors import InputError
from rltrack.experiments import train as runs
from rltrack.experiments.fork import origin
from rltrack.manage.sync import after_resume
from rltrack.policies.stored_code import ON_STORED_CODE, code_in, working_folder_of
from rltrack.policies.trust import check_folder
from rltrack.storage.home import Home
from rltrack.storage.record import RunRecord, is_started


def train(
    *target: Any,
    like: str | None = None,
    fork: str | None = None,
    from_zoo: str | Path | None = None,
    stored_code: bool = False,
    trust: bool = False,
    objects: Objects | None = None,
    home: str | Path | None = None,
    **config: Any,
) -> RunResult:
    """Train an agent on an env, test it, and return a `RunResult`.

    A class or a function can be given wherever its name could.

    Args:
        *target: An agent and an env, or a config file.
        like: The name of a run whose config to start from.
        fork: The name of a run whose config and whole training state to start from.
        from_zoo: A hyperparameter file of RL Baselines3 Zoo to take the settings from.
        stored_code: Use the source files that were stored with the run, instead of today's.
        trust: Allow the code that a config from an archive, a server or a loose file names.
        objects: The Python objects that the run was given, if this process cannot find them.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.
        **config: Any keys of a config, such as `steps`, `seeds`, `agent` and `name`.

    Example:
        run = rltrack.train("dqn", "CartPole-v1", steps=5000, agent={"lr": 1e-3}, name="first")
        print(run.score)
    """
    if target and (like or fork):
        raise InputError("Give like or fork, or an agent and an env, or a file; not two of them.")
    place, given = Home(home), with_zoo(_settings(target, config, trust=trust), from_zoo)
    chosen = origin(
        given, place, like=like, fork=fork, stored_code=stored_code, trust=trust, objects=objects
    )
    with chosen as (settings, create):
        name = create(runs.check_run(settings, place), runs.given_name(settings), place)
        runs.continue_run(name, place)
    return cast(RunResult, read_result(name, place))


def tune(*target: Any, home: str | Path | None = None, **config: Any) -> StudyResult:
    """Search for the best hyperparameters, test the winner, and return a `StudyResult`.

    Args:
        *target: An agent and an env, or a config file.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.
        **config: Any keys of a config. The study's own are under `tune`.

    Example:
        space = {"agent.lr": "log(1e-4, 1e-2)"}
        rltrack.tune(
            "dqn", "CartPole-v1", steps=5000, tune={"trials": 8, "space": space}, name="lr"
        )
    """
    from rltrack.experiments import study as studies

    place, settings = Home(home), _settings(target, config)
    definition = studies.check_study(settings, place)
    name = studies.create_study(definition, runs.given_name(settings), place)
    studies.continue_study(name, place)
    return cast(StudyResult, read_result(name, place))


def sweep(
    *target: Any,
    vary: Mapping[str, Any] | Sequence[str] = (),
    workers: int | None = None,
    together: int | str | None = None,
    scheduler: str | None = None,
    home: str | Path | None = None,
    **config: Any,
) -> SweepResult:
    """Train every combination of some agents, envs and values, and return a `SweepResult`.

    Args:
        *target: An agent and an env, either of which may be a list. Or a sweep file.
        vary: The values to try for each config key.
        workers: The number of worker processes.
        together: How many jobs each worker trains at once, or "auto".
        scheduler: The address of a Dask scheduler to run on.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.
        **config: Any keys of a config. They apply to every cell.

    Example:
        rltrack.sweep(
            "dqn", "CartPole-v1", vary={"agent.lr": [1e-3, 3e-4]}, steps=5000, name="grid"
        )
    """
    from rltrack.experiments import sweep as sweeps
    from rltrack.experiments.sweep_grid import Request

    place, request = Home(home), Request.of(target)
    request.shared += from_values(config, "", "keyword")
    request.run_on(workers=workers, together=together, scheduler=scheduler)
    request.vary(vary)
    made = sweeps.check_sweep(request, place)
    name = sweeps.create_sweep(made, runs.given_name(request.shared), place)
    sweeps.continue_sweep(name, place)
    return cast(SweepResult, read_result(name, place))


def resume(
    name: str,
    *,
    steps: int | None = None,
    trials: int | None = None,
    budget: int | None = None,
    space: Mapping[str, str] | Sequence[str] = (),
    tries: Sequence[Mapping[str, Any] | str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    storage: str | None = None,
    stored_code: bool = False,
    trust: bool = False,
    objects: Objects | None = None,
    home: str | Path | None = None,
) -> Result:
    """Continue or extend a run, a study or a sweep, and return its result.

    Args:
        name: Its name.
        steps: For a run, a new total of steps.
        trials: For a study, a new total of trials.
        budget: For a study, a new total budget.
        space: For a study, new search ranges, such as `{"agent.lr": "log(1e-5, 1e-2)"}`.
        tries: For a study, configs to try next, such as `[{"agent.lr": 1e-3}]`.
        workers: The number of worker processes.
        scheduler: The address of a Dask scheduler to run on.
        storage: For a study, the URL of its Optuna storage.
        stored_code: Use the source files that were stored with the run, instead of today's.
        trust: Allow the code that a config from an archive, a server or a loose file names.
        objects: The Python objects that the run was given, if this process cannot find them.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.resume("first", steps=10_000)
    """
    place = Home(home)
    manifest = place.manifest(name)
    kind = manifest["kind"]
    if kind in ("import", "track"):
        how = "imported from monitor files" if kind == "import" else "trained by your own code"
        raise InputError(f"{name!r} was {how}, so rltrack has no state to resume it from.")
    if kind == "study":
        from rltrack.experiments.study import continue_study

        if steps is not None:
            raise InputError(
                "A study's trials cannot be extended. Add trials with --budget, or train its "
                "winner for longer with `rltrack train --from-study NAME --steps N`."
            )
        changes: dict[str, Any] = {
            "trials": trials,
            "budget": budget,
            "space": space,
            "tries": tries,
            "workers": workers,
            "scheduler": scheduler,
            "storage": storage,
        }
        go_on = partial(continue_study, name, place, **changes)
    elif kind == "sweep":
        from rltrack.experiments.sweep import continue_sweep

        if steps or trials or budget or space or tries or storage:
            raise InputError(f"{name!r} is a sweep, which takes only --workers and --scheduler.")
        go_on = partial(continue_sweep, name, place, workers=workers, scheduler=scheduler)
    elif trials or budget or space or tries or workers or scheduler or storage:
        raise InputError(f"{name!r} is not a study. A run takes only --steps.")
    else:
        go_on = partial(runs.continue_run, name, place, None if steps is None else int(steps))
    if not (trust or stored_code):
        check_folder(place.find(name))
    _recall(name, place, objects)
    stored_code = stored_code or manifest.get(ON_STORED_CODE, False)
    with (
        code_in(place.find(name), place, stored=stored_code),
        working_folder_of(place.find(name)),
        using_plugin_names(manifest.get("plugins")),
    ):
        go_on()
    return read_result(after_resume(name, place), place)


def ablate(
    name: str,
    *,
    n_seeds: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    trust: bool = False,
    objects: Objects | None = None,
    home: str | Path | None = None,
) -> dict[str, Any]:
    """Measure how much each of a study's tuned values matters, by reverting one at a time.

    It returns a dict, whose `effects` has the change in score for each value.

    Args:
        name: The name of a finished study.
        n_seeds: The number of new seeds to train each config on.
        workers: The number of worker processes.
        scheduler: The address of a Dask scheduler to run on.
        trust: Allow the code that a config from an archive, a server or a loose file names.
        objects: The Python objects that the run was given, if this process cannot find them.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        print(rltrack.ablate("lr", n_seeds=5)["effects"])
    """
    from rltrack.experiments.ablation import ablate_study

    place = Home(home)
    if not trust:
        check_folder(place.find(name))
    _recall(name, place, objects)
    with (
        working_folder_of(place.find(name)),
        using_plugin_names(place.manifest(name).get("plugins")),
    ):
        return ablate_study(name, place, n_seeds, workers, scheduler)


def _recall(name: str, home: Home, objects: Objects | None) -> None:
    manifest = home.manifest(name)
    is_recorded = objects_in(manifest) and is_started(home.find(name))
    recall(manifest, objects, RunRecord.named(home, name).info.tags if is_recorded else {})


def _settings(
    target: tuple[Any, ...], config: dict[str, Any], *, trust: bool = False
) -> list[Setting]:
    positional = from_arguments(target, trust=trust) if target else []
    return [*positional, *from_values(config, "", "keyword")]
