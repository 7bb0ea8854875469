"""`train`, `tune`, `sweep`, `resume` and `ablate`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import click

from rltrack.cli.command import Command, Count, Output, preload
from rltrack.cli.completion import RUN
from rltrack.cli.flags import parse_flags, shared_flags, stored_code_flag, trust_flag
from rltrack.cli.tables import table
from rltrack.text import count

if TYPE_CHECKING:
    from rltrack.analysis.results import Result
    from rltrack.storage.summary import AblationSummary

_AGENTS = "rltrack.experiments.train_agent"


@click.command(cls=Command, preload="rltrack.api")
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
@click.option("--workers", type=Count(), metavar="N", help="Processes or jobs, with a seed each.")
@click.option("--scheduler", metavar="slurm|ADDRESS", help="Run the seeds on Slurm or on Dask.")
@stored_code_flag
@trust_flag
def train(target: tuple[str, ...], dry_run: bool, **flags: Any) -> Output:
    """Train an agent, on one seed or on several at once."""
    from rltrack import api
    from rltrack.experiments.train import RunRequest

    own = _take(flags, "from_study", "like", "fork", "from_zoo", "stored_code", "trust")
    own |= _take(flags, "workers", "scheduler")
    request = RunRequest(target=target, **own, **parse_flags(flags))
    if not request.names_a_command():
        preload(_AGENTS)
    if dry_run:
        config, script = api.dry_run(request)
        return _with_script(_config_output(config.as_data()), script)
    return _result_output(api.start(request))


@click.command(cls=Command, preload=_AGENTS)
@shared_flags
@click.option("--budget", metavar="RUNS", help="Whole runs of one seed to spend; 60 by default.")
@click.option("--trials", metavar="N", help="The total number of trials.")
@click.option(
    "--space", metavar="KEY=RANGE", multiple=True, help="Such as 'agent.lr=log(1e-4, 1e-2)'."
)
@click.option(
    "--try", "tries", metavar="KEY=VALUE,...", multiple=True, help="A config of your own to try."
)
@click.option(
    "--constraint", "constraints", metavar="BOUND", multiple=True, help="Such as 'test/cost<=1'."
)
@click.option("--workers", metavar="N", help="Processes. By default one a core, at most 4 a GPU.")
@click.option("--together", metavar="N", help="Trials that a worker trains at once; 1 on a CPU.")
@click.option("--scheduler", metavar="slurm|ADDRESS", help="Run the trials on Slurm or on Dask.")
@click.option("--storage", metavar="URL", help="Optuna's database, in place of optuna.db.")
def tune(target: tuple[str, ...], dry_run: bool, **flags: Any) -> Output:
    """Race configs in an Optuna study, then test the winner on fresh seeds.

    ENV may be several, as in CartPole-v1,Acrobot-v1, to find one config for all.
    """
    from rltrack import api
    from rltrack.experiments.study import StudyRequest
    from rltrack.tuning.resources import state_cost

    more = {"more_tries": flags.pop("tries"), "more_constraints": flags.pop("constraints")}
    request = StudyRequest(target=target, **more, **parse_flags(flags))
    if not dry_run:
        return _result_output(api.start(request))
    definition, script = api.dry_run(request)
    if click.get_current_context().meta["json"]:  # whose output stays a config
        click.echo(state_cost(definition), err=True)
    return _with_script(_config_output(definition.as_data(), f"# {state_cost(definition)}"), script)


@click.command(cls=Command, preload=_AGENTS)
@shared_flags
@click.option(
    "--vary", metavar="KEY=VALUES", multiple=True, help="Such as 'agent.lr=choice(1e-3, 3e-4)'."
)
@click.option("--workers", type=Count(), metavar="N", help="Processes. By default one a core.")
@click.option("--together", metavar="N", help="Cells that a worker trains at once; 1 on a CPU.")
@click.option("--scheduler", metavar="slurm|ADDRESS", help="Run the cells on Slurm or on Dask.")
def sweep(target: tuple[str, ...], dry_run: bool, **flags: Any) -> Output:
    """Train every agent on every env with every varied value, as one job that can be resumed.

    AGENT and ENV may be lists, as in `dqn,ppo CartPole-v1,Acrobot-v1`.
    """
    from rltrack import api
    from rltrack.experiments.sweep import SweepRequest

    own = _take(flags, "vary", "workers", "together", "scheduler")
    request = SweepRequest(target=target, **own, **parse_flags(flags))
    if not dry_run:
        return _result_output(api.start(request))
    checked, script = api.dry_run(request)
    cells = checked.cells
    data = {"cells": [{"label": one.label, "config": one.config.as_data()} for one in cells]}
    size = f"{count(len(cells), 'cell')} of {count(len(cells[0].config.seeds), 'seed')}:"
    return _with_script(Output(data, [size, *(f"  {one.label}" for one in cells)]), script)


@click.command(cls=Command, preload=_AGENTS)
@click.argument("name", type=RUN)
@click.option("--steps", type=Count(), metavar="TOTAL", help="Extend a run's or sweep's steps.")
@click.option("--seeds", metavar="SEEDS", help="Extend a run or sweep to these seeds, as in 0-9.")
@click.option("--trials", type=Count(), metavar="TOTAL", help="Extend a study to this many trials.")
@click.option("--budget", type=Count(), metavar="TOTAL", help="Extend a study to this many runs.")
@click.option("--space", metavar="KEY=RANGE", multiple=True, help="Change or add a study's range.")
@click.option(
    "--try", "tries", metavar="KEY=VALUE,...", multiple=True, help="A config for a study to try."
)
@click.option("--workers", type=Count(), metavar="N", help="Processes, or Slurm's jobs.")
@click.option("--scheduler", metavar="slurm|ADDRESS|none", help="Where to run this time.")
@click.option(
    "--set", "slurm", metavar="slurm.KEY=VALUE", multiple=True, help="Change a job's needs."
)
@click.option("--storage", metavar="URL", help="A study's database, with a new password.")
@stored_code_flag
@trust_flag
def resume(name: str, slurm: tuple[str, ...], **changes: Any) -> Output:
    """Continue a run, a study or a sweep from where it stopped; or extend it.

    A study takes --try, --budget, --trials and --space also while it runs.
    """
    from rltrack import api
    from rltrack.config.settings import from_assignment, merge

    settings = [setting for text in slurm for setting in from_assignment(text, "--set")]
    if stray := next((one for one in settings if one.path[:-1] != ("slurm",)), None):
        raise stray.error("a resume can set only the keys under slurm.")
    keys = merge(settings, as_written=True).get("slurm")
    return _result_output(api.resume(name, slurm=keys, **changes))


@click.command(cls=Command, preload=_AGENTS)
@click.argument("name", type=RUN, metavar="STUDY")
@click.option("--n-seeds", type=Count(), metavar="N", help="By default as many as its test had.")
@click.option("--workers", type=Count(), metavar="N", help="Processes.")
@click.option("--scheduler", metavar="slurm|ADDRESS|none", help="Where to run this time.")
@stored_code_flag
@trust_flag
def ablate(name: str, **options: Any) -> Output:
    """Revert each of a winner's tuned values in turn, to see what it is worth."""
    from rltrack import api
    from rltrack.analysis.study_tables import ablation_table

    result = api.ablate(name, **options)
    effects = ablation_table(cast("AblationSummary", result))
    files = f"Wrote {result['figure']} and {result['report']}"
    return Output(result, [table(effects.headers, effects.rows), "", effects.caption, files])


def _take(flags: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: flags.pop(name) for name in names}


def _result_output(result: "Result") -> Output:
    from rltrack.cli.summaries import summarize

    return replace(summarize(result), has_failed=result.status == "FAILED")


def _with_script(output: Output, script: str | None) -> Output:
    if not script:
        return output
    lines = [*output.lines, "", "# Each worker's batch script:", script.rstrip()]
    return Output(output.data | {"batch_script": script}, lines)


def _config_output(config: dict[str, Any], *comments: str) -> Output:
    from rltrack.config.yaml_io import dump_yaml

    return Output(config, [dump_yaml(config).rstrip(), *comments])
