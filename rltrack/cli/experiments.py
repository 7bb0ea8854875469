"""`train`, `tune`, `sweep`, `resume` and `ablate`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from rltrack.cli.command import Command, Count, Output, resumable
from rltrack.cli.completion import RUN
from rltrack.cli.flags import dry_run_output, shared_flags, stored_code_flag, trust_flag, with_flags
from rltrack.cli.tables import table
from rltrack.errors import InputError
from rltrack.storage.home import Home
from rltrack.text import count


@click.command(cls=Command)
@shared_flags
@click.option("--from-study", type=RUN, metavar="NAME", help="Train the winner of a study.")
@click.option("--like", type=RUN, metavar="NAME", help="Train a run's config again, from step 0.")
@click.option("--fork", type=RUN, metavar="NAME", help="Go on from a run's whole state.")
@click.option(
    "--from-zoo",
    type=click.Path(),
    metavar="FILE",
    help="Take the env's entry in a file of RL Baselines3 Zoo.",
)
@stored_code_flag
@trust_flag
def train(target: tuple[str, ...], from_study: str | None, dry_run: bool, **flags: Any) -> Output:
    """Train an agent, on one seed or on several at once."""
    from rltrack.config.settings import from_arguments, latest
    from rltrack.config.zoo import with_zoo
    from rltrack.core.references import anchor
    from rltrack.experiments import train as launch
    from rltrack.experiments.fork import in_folder_of, origin
    from rltrack.storage.record import RunRecord

    home, source = Home(), {key: flags.pop(key) for key in ("like", "fork", "stored_code", "trust")}
    has_source = bool(source["like"] or source["fork"])
    if bool(target) + bool(from_study) + has_source > 1:
        raise InputError(
            "Give --from-study, --like, --fork, an agent and an env, or a file; not two of them."
        )
    zoo_file = flags.pop("from_zoo")
    arguments = [str(_best_config(from_study, home))] if from_study else target
    own = [] if has_source else from_arguments(arguments, trust=source["trust"])
    given = with_flags(own, flags | {"logger": ()})
    given, loggers = with_zoo(given, zoo_file), [anchor(one, Path.cwd()) for one in flags["logger"]]
    with (
        in_folder_of(RunRecord.named(home, from_study), given) if from_study else nullcontext(),
        origin(given, home, **source) as (settings, create),
    ):
        settings = with_flags(settings, {"callback": (), "logger": loggers})  # one more
        config = launch.check_run(settings, home)
        if latest(settings, "tune"):
            click.echo("This is a study: training its untuned config, without `tune`.", err=True)
        if dry_run:
            return dry_run_output(config.as_data())
        name = create(config, launch.given_name(settings), home)
        resumable(name)
        launch.continue_run(name, home)
    # pandas and SciPy would put off the first step by two seconds.
    from rltrack.analysis.results import read_result
    from rltrack.cli.summaries import summarize

    return summarize(read_result(name, home), judge=True)


def _best_config(study: str, home: Home) -> Path:
    path = home.find(study) / "best.yaml"
    if home.manifest(study)["kind"] != "study":
        raise InputError(f"{study!r} is a run, not a study. To start from its weights, use --init.")
    if not path.exists():
        raise InputError(f"The study {study!r} has no winner yet. `rltrack resume` finishes it.")
    return path


@click.command(cls=Command)
@shared_flags
@click.option("--budget", metavar="RUNS", help="Whole runs of one seed to spend; 60 by default.")
@click.option("--trials", metavar="N", help="The total number of trials.")
@click.option(
    "--space", metavar="KEY=RANGE", multiple=True, help="Such as 'agent.lr=log(1e-4, 1e-2)'."
)
@click.option(
    "--try", "tries", metavar="KEY=VALUE,...", multiple=True, help="A config of your own to try."
)
@click.option("--workers", metavar="N", help="Processes. By default one a core, at most 4 a GPU.")
@click.option("--together", metavar="N", help="Trials that a worker trains at once; 1 on a CPU.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the trials on a Dask cluster.")
@click.option("--storage", metavar="URL", help="Optuna's database, in place of optuna.db.")
def tune(target: tuple[str, ...], dry_run: bool, **flags: Any) -> Output:
    """Race configs in an Optuna study, then test the winner on fresh seeds.

    ENV may be several, as in CartPole-v1,Acrobot-v1, to find one config for all.
    """
    from rltrack.analysis.results import read_result
    from rltrack.cli.summaries import summarize
    from rltrack.config.settings import from_arguments, from_values, merge
    from rltrack.experiments import study
    from rltrack.experiments.train import given_name
    from rltrack.tuning.resources import state_cost

    home = Home()
    settings = with_flags(from_arguments(target), flags)
    if flags["tries"]:
        tries = merge(one for one in settings if one.path[:2] == ("tune", "tries"))
        earlier = tries.get("tune", {}).get("tries", [])
        earlier = earlier if isinstance(earlier, list) else [earlier]
        settings += from_values({"tune.tries": [*earlier, *flags["tries"]]}, "--try")
    definition = study.check_study(settings, home)
    if dry_run:
        output = dry_run_output(definition.as_data())
        if click.get_current_context().meta["json"]:  # whose output stays a config
            click.echo(state_cost(definition), err=True)
        return replace(output, lines=[*output.lines, f"# {state_cost(definition)}"])
    name = study.create_study(definition, given_name(settings), home)
    resumable(name)
    study.continue_study(name, home)
    return summarize(read_result(name, home), judge=True)


@click.command(cls=Command)
@shared_flags
@click.option(
    "--vary", metavar="KEY=VALUES", multiple=True, help="Such as 'agent.lr=choice(1e-3, 3e-4)'."
)
@click.option("--workers", type=Count(), metavar="N", help="Processes. By default one a core.")
@click.option("--together", metavar="N", help="Cells that a worker trains at once; 1 on a CPU.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the cells on a Dask cluster.")
def sweep(target: tuple[str, ...], vary: tuple[str, ...], dry_run: bool, **flags: Any) -> Output:
    """Train every agent on every env with every varied value, as one job that can be resumed.

    AGENT and ENV may be lists, as in `dqn,ppo CartPole-v1,Acrobot-v1`.
    """
    from rltrack.experiments import sweep as launch
    from rltrack.experiments.sweep_grid import Request
    from rltrack.experiments.train import given_name

    home, request = Home(), Request.of(target)
    own = {key: flags.pop(key) for key in ("workers", "together", "scheduler")}
    request.shared = with_flags(request.shared, flags)
    request.run_on(**own)
    request.vary(vary)
    made = launch.check_sweep(request, home)
    if dry_run:
        cells = [{"label": one.label, "config": one.config.as_data()} for one in made.cells]
        size = f"{count(len(cells), 'cell')} of {count(len(made.cells[0].config.seeds), 'seed')}:"
        return Output({"cells": cells}, [size, *(f"  {one.label}" for one in made.cells)])
    name = launch.create_sweep(made, given_name(request.shared), home)
    resumable(name)
    launch.continue_sweep(name, home)
    from rltrack.analysis.results import read_result
    from rltrack.cli.summaries import summarize

    return summarize(read_result(name, home), judge=True)


@click.command(cls=Command)
@click.argument("name", type=RUN)
@click.option("--steps", type=Count(), metavar="TOTAL", help="Extend a run to this many steps.")
@click.option("--trials", type=Count(), metavar="TOTAL", help="Extend a study to this many trials.")
@click.option("--budget", type=Count(), metavar="TOTAL", help="Extend a study to this many runs.")
@click.option("--space", metavar="KEY=RANGE", multiple=True, help="Change or add a study's range.")
@click.option(
    "--try", "tries", metavar="KEY=VALUE,...", multiple=True, help="A config for a study to try."
)
@click.option("--workers", type=Count(), metavar="N", help="A study's or sweep's processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Their Dask cluster this time, or none.")
@click.option("--storage", metavar="URL", help="A study's database, with a new password.")
@stored_code_flag
@trust_flag
def resume(name: str, **changes: Any) -> Output:
    """Continue a run, a study or a sweep from where it stopped; or extend it."""
    from rltrack import api
    from rltrack.cli.summaries import summarize

    resumable(name)
    return summarize(api.resume(name, **changes), judge=True)


@click.command(cls=Command)
@click.argument("name", type=RUN, metavar="STUDY")
@click.option("--n-seeds", type=Count(), metavar="N", help="By default as many as its test had.")
@click.option("--workers", type=Count(), metavar="N", help="Processes.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster, or none.")
@trust_flag
def ablate(name: str, **options: Any) -> Output:
    """Revert each of a winner's tuned values in turn, to see what it is worth."""
    from rltrack import api
    from rltrack.analysis.study_tables import ablation_table

    result = api.ablate(name, **options)
    effects = ablation_table(result)
    files = f"Wrote {result['figure']} and {result['report']}"
    return Output(result, [table(effects.headers, effects.rows), "", effects.caption, files])
