import click

from rltrack.cli.command import Command, Output
from rltrack.cli.completion import RUN
from rltrack.store.home import quote


@click.command(cls=Command)
@click.argument("name", type=RUN)
@click.argument("tags", nargs=-1, required=True, metavar="TAG...")
@click.option("--remove", is_flag=True, help="Take them off.")
def tag(name: str, tags: tuple[str, ...], remove: bool) -> Output:
    """Tag a run with WORD or WORD=VALUE, here and in MLflow.

    NAME may be a part of a run, such as study/trial-3 or sweep/cell-0.
    """
    from rltrack.notebook import labelling

    now = labelling.tag(name, *tags, remove=remove)
    lines = [f"{name} is tagged {', '.join(now)}." if now else f"{name} has no tags."]
    following = [f"rltrack runs --tag {quote(one.partition('=')[0])}" for one in now[-1:]]
    return Output({"name": name, "tags": now}, lines, following)


@click.command(cls=Command)
@click.argument("name", type=RUN)
@click.argument("text")
def note(name: str, text: str) -> Output:
    """Set a run's note, which heads its description in MLflow. An empty TEXT removes it."""
    from rltrack.notebook import labelling

    text = labelling.note(name, text)
    lines = [f"{name}: {text}" if text else f"{name} has no note."]
    return Output({"name": name, "note": text}, lines, [f"rltrack runs {quote(name)}"])


@click.command(cls=Command)
@click.argument("old", type=RUN)
@click.argument("new")
def rename(old: str, new: str) -> Output:
    """Rename a run: here, in MLflow and in Optuna."""
    from rltrack.notebook import labelling

    new = labelling.rename(old, new)
    return Output(
        {"old": old, "name": new}, [f"{old} is now {new}."], [f"rltrack runs {quote(new)}"]
    )
