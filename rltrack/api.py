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
    """Train `train("dqn", "CartPole-v1")` or `train("run.yaml")`.

    Keywords are the keys of a config: `steps=5e4, seeds="0-4", agent={"lr": 1e-3}, name="first"`.
    A class or a function may stand wherever its name could, and any object in the env's arguments.

    `like` takes another run's config, and `fork` its whole state too. `stored_code` runs on its
    code as it was, and `trust` and `objects` are as for `resume`. `from_zoo` is a file of RL
    Baselines3 Zoo.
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
    """Run a study. It takes what `train` does, and `tune={"trials": 20, "space": {...}}`."""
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
    """Train `sweep(["dqn", "ppo"], "CartPole-v1", vary={"agent.lr": [1e-3, 3e-4]})`, or a file.

    Other keywords are as for `train`, and hold for every cell.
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
    """Continue a run, a study or a sweep. `steps`, `trials` and `budget` are new totals.

    A study also takes `space={"agent.lr": "log(1e-5, 1e-2)"}` and `tries=[{"agent.lr": 1e-3}]`.
    `objects` are those that it was given from Python, where this process cannot find them.
    `trust` runs the code that a config from an archive or a server names.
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
    """Revert each of a winner's tuned values in turn, on fresh seeds. See its `effects`."""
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
