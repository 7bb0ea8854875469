from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from rltrack.cli.command import Command, Output, resumable
from rltrack.cli.completion import RUN
from rltrack.cli.flags import dry_run_output, shared_flags, stored_code_flag, trust_flag, with_flags
from rltrack.errors import InputError
from rltrack.store.home import Home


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
    from rltrack.config.zoo.entries import with_zoo
    from rltrack.plugin.references import anchor
    from rltrack.store.reader import RunReader
    from rltrack.training import launch
    from rltrack.training.origins import in_folder_of, origin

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
        in_folder_of(RunReader.named(home, from_study), given) if from_study else nullcontext(),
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
