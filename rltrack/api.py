"""Starting and resuming experiments. The commands of the same names call this module."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from rltrack.analysis.results import Result, RunResult, StudyResult, SweepResult, read_result
from rltrack.config.python_objects import Objects
from rltrack.config.settings import Setting, from_values
from rltrack.errors import InputError
from rltrack.experiments.lifecycle import Checked, Draft, Experiment, Request, resumable
from rltrack.experiments.train import RunRequest
from rltrack.manage.sync import after_resume
from rltrack.storage.home import Home, NameTakenError
from rltrack.storage.requests import send

# By name, so that a run does not wait for Optuna to be imported.
_RESUMABLE = {
    "run": "rltrack.experiments.train:RunExperiment",
    "sweep": "rltrack.experiments.sweep:SweepExperiment",
    "study": "rltrack.experiments.study:StudyExperiment",
}


def train(
    *target: Any,
    like: str | None = None,
    fork: str | None = None,
    from_zoo: str | Path | None = None,
    stored_code: bool = False,
    trust: bool = False,
    objects: Objects | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    resume: bool = False,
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
        workers: The most processes or Slurm jobs, each of which trains one seed at a time.
        scheduler: "slurm", or the address of a Dask scheduler.
        resume: Go on with the work of that `name` if there is any, unless its config differs.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.
        **config: Any keys of a config, such as `steps`, `seeds`, `agent` and `name`. `command`
            runs your own script, and then there is no target.

    Example:
        run = rltrack.train("dqn", "CartPole-v1", steps=5000, agent={"lr": 1e-3}, name="first")
        print(run.score)
    """
    request = RunRequest(
        target=target,
        overrides=_keywords(config),
        resume=resume,
        like=like,
        fork=fork,
        from_zoo=from_zoo,
        stored_code=stored_code,
        trust=trust,
        objects=objects,
        workers=workers,
        scheduler=scheduler,
    )
    return cast(RunResult, start(request, home))


def tune(
    *target: Any, resume: bool = False, home: str | Path | None = None, **config: Any
) -> StudyResult:
    """Search for the best hyperparameters, test the winner, and return a `StudyResult`.

    Args:
        *target: An agent and an env, or a config file.
        resume: Go on with the work of that `name` if there is any, unless its config differs.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.
        **config: Any keys of a config. The study's own are under `tune`.

    Example:
        space = {"agent.lr": "log(1e-4, 1e-2)"}
        rltrack.tune(
            "dqn", "CartPole-v1", steps=5000, tune={"trials": 8, "space": space}, name="lr"
        )
    """
    from rltrack.experiments.study import StudyRequest

    request = StudyRequest(target=target, overrides=_keywords(config), resume=resume)
    return cast(StudyResult, start(request, home))


def sweep(
    *target: Any,
    vary: Mapping[str, Any] | Sequence[str] = (),
    workers: int | None = None,
    together: int | str | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    home: str | Path | None = None,
    **config: Any,
) -> SweepResult:
    """Train every combination of some agents, envs and values, and return a `SweepResult`.

    Args:
        *target: An agent and an env, either of which may be a list. Or a sweep file.
        vary: The values to try for each config key.
        workers: The number of worker processes.
        together: How many jobs each worker trains at once, or "auto".
        scheduler: "slurm", or the address of a Dask scheduler.
        resume: Go on with the work of that `name` if there is any, unless its config differs.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.
        **config: Any keys of a config. They apply to every cell.

    Example:
        rltrack.sweep(
            "dqn", "CartPole-v1", vary={"agent.lr": [1e-3, 3e-4]}, steps=5000, name="grid"
        )
    """
    from rltrack.experiments.sweep import SweepRequest

    request = SweepRequest(
        target=target,
        overrides=_keywords(config),
        resume=resume,
        vary=vary,
        workers=workers,
        together=together,
        scheduler=scheduler,
    )
    return cast(SweepResult, start(request, home))


def resume(
    name: str,
    *,
    steps: int | None = None,
    seeds: str | int | Sequence[int] | None = None,
    trials: int | None = None,
    budget: int | None = None,
    space: Mapping[str, str] | Sequence[str] = (),
    tries: Sequence[Mapping[str, Any] | str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    slurm: Mapping[str, Any] | None = None,
    storage: str | None = None,
    stored_code: bool = False,
    trust: bool = False,
    objects: Objects | None = None,
    home: str | Path | None = None,
) -> Result:
    """Continue or extend a run, a study or a sweep, and return its result.

    A study that is running takes `trials`, `budget`, `space` and `tries` without stopping. This
    then returns at once.

    Args:
        name: Its name.
        steps: For a run or a sweep, a new total of steps.
        seeds: For a run or a sweep, all the seeds that it should have, such as "0-9".
        trials: For a study, a new total of trials.
        budget: For a study, a new total budget.
        space: For a study, new search ranges, such as `{"agent.lr": "log(1e-5, 1e-2)"}`.
        tries: For a study, configs to try next, such as `[{"agent.lr": 1e-3}]`.
        workers: The number of worker processes.
        scheduler: "slurm", or the address of a Dask scheduler.
        slurm: New values of keys under `slurm`, such as `{"memory": "32G"}`.
        storage: For a study, the URL of its Optuna storage.
        stored_code: Use the source files that were stored with the run, instead of today's.
        trust: Allow the code that a config from an archive, a server or a loose file names.
        objects: The Python objects that the run was given, if this process cannot find them.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        rltrack.resume("first", steps=10_000)
    """
    place = Home(home)
    if (kind := place.manifest(name).kind) not in _RESUMABLE:
        how = "imported from logs" if kind == "import" else "trained by your own code"
        raise InputError(f"{name!r} was {how}, so rltrack has no state to resume it from.")
    options: dict[str, Any] = {
        "steps": steps and int(steps),
        "seeds": seeds,
        "trials": trials,
        "budget": budget,
        "space": space or None,
        "tries": tries or None,
        "workers": workers,
        "scheduler": scheduler or None,
        "slurm": slurm or None,
        "storage": storage or None,
    }
    given = {key: value for key, value in options.items() if value is not None}
    experiment: type[Experiment] = resolve_name(_RESUMABLE[kind])
    if given.keys() - {field.name for field in fields(experiment)}:
        raise InputError(experiment.other_options.format(name=name))
    if kind == "study" and _steer(name, place, given):
        return read_result(name, place)
    work = experiment(name, place, **given)
    return _resume(work, stored_code=stored_code, trust=trust, objects=objects)


def ablate(
    name: str,
    *,
    n_seeds: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    stored_code: bool = False,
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
        scheduler: "slurm", or the address of a Dask scheduler.
        stored_code: Use the source files that were stored with the run, instead of today's.
        trust: Allow the code that a config from an archive, a server or a loose file names.
        objects: The Python objects that the run was given, if this process cannot find them.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        print(rltrack.ablate("lr", n_seeds=5)["effects"])
    """
    from rltrack.experiments.ablation import Ablation

    ablation = Ablation(name, Home(home), n_seeds=n_seeds, workers=workers, scheduler=scheduler)
    ablation.resume(stored_code=stored_code, trust=trust, objects=objects)
    return ablation.result


def start(request: Request[Any], home: str | Path | None = None) -> Result:
    """Check a new experiment of any kind, create it, and run it to its end."""
    place = Home(home)
    with request.check(place) as draft:
        if name := _create(draft, place, may_resume=request.resume):
            with resumable(name):
                draft.experiment(name, place).run()
            return read_result(name, place)
    work = draft.experiment(str(draft.name), place, asked=draft)
    return _resume(work, stored_code=False, trust=getattr(request, "trust", False), objects=None)


def dry_run(
    request: Request[Checked], home: str | Path | None = None
) -> tuple[Checked, str | None]:
    """Check a new experiment, and return what would be run, and Slurm's batch script if any."""
    place = Home(home)
    with request.check(place) as draft:
        draft.exists(place, may_resume=request.resume)
        folder = place.folder(draft.name or "NAME")
        script = draft.cluster.batch_script(draft.configs[0], folder) if draft.cluster else None
        return draft.checked, script


def _create(draft: Draft[Any], home: Home, *, may_resume: bool) -> str | None:
    """Its name, or None if it is to be resumed."""
    try:
        return None if draft.exists(home, may_resume=may_resume) else draft.create(home)
    except NameTakenError:  # perhaps just now, by the same command in another job
        if not draft.exists(home, may_resume=may_resume):
            raise
        return None


def _steer(name: str, home: Home, changes: Mapping[str, Any]) -> bool:
    """Whether the study is running, and has taken the changes."""
    is_possible = changes and changes.keys() <= {"trials", "budget", "space", "tries"}
    if not (is_possible and (holder := home.holder(name))):
        return False
    if answer := send(holder, "amend", **changes):
        logging.getLogger("rltrack").warning(answer)
    return bool(answer)


def _resume(work: Experiment, **how: Any) -> Result:
    with resumable(work.name):
        work.resume(**how)
    return read_result(after_resume(work.name, work.home), work.home)


def _keywords(config: Mapping[str, Any]) -> list[Setting]:
    return from_values(config, "", "keyword")
