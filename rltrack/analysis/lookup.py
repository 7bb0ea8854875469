"""Finding a run by its name or its MLflow id: in the home folder, or else in MLflow."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from rltrack.errors import InputError, suggest
from rltrack.integrations.mlflow.embedded import DATABASE
from rltrack.integrations.mlflow.reader import RUN_ID, find_in_mlflow
from rltrack.integrations.mlflow.store import external_uri, open_client, read_link, store_name
from rltrack.storage.home import Home
from rltrack.storage.labels import counted
from rltrack.storage.record import RECORD, RunRecord


def find_run(name_or_id: str, home: Home) -> RunRecord | None:
    if home.has(name_or_id):
        return RunRecord.named(home, name_or_id)
    name, _, part = name_or_id.partition("/")
    if part and home.has(name):
        return find_parts(name, part, home)[0]
    is_id = RUN_ID.fullmatch(name_or_id)
    if is_id:
        for record in home.path.glob(f"runs/**/{RECORD}"):
            is_linked = read_link(record.parent, home.path).get("run_id") == name_or_id
            if is_linked and not (run := RunRecord.read(record.parent)).is_copy:
                return run
    if external_uri(home.path) or (is_id and (home.path / DATABASE).exists()):
        return find_in_mlflow(open_client(home.path), name_or_id)
    return None


def find_parts(name: str, pattern: str, home: Home) -> list[RunRecord]:
    """Those of a run's parts that a path such as `trial-3/seed-0` names, or a glob matches."""
    parts = [RunRecord.named(home, name)]
    for step in pattern.strip("/").split("/"):
        children = [child for part in parts for child in part.children()]
        if not (parts := [one for one in children if fnmatchcase(one.folder.name, step)]):
            hint = suggest(step, (child.folder.name for child in children))
            raise InputError(f"{name!r} has no part {pattern!r}. {hint}".strip())
    return parts


def find_parts_of_any(names: Sequence[str], pattern: str, home: Home) -> list[RunRecord]:
    """Of those runs that have such a part, without the parts deleted in MLflow."""
    parts, refusals = [], []
    for name in names:
        try:
            parts += counted(find_parts(name, pattern, home))
        except InputError as error:
            refusals.append(error)
    if refusals and not parts:
        raise refusals[0]
    return parts


def top_of(run: RunRecord) -> RunRecord:
    """The run, study or sweep that it is part of, or else itself."""
    top = run.info
    while top.parent:
        top = top.parent
    return run if top is run.info else RunRecord.read(top.folder)


def not_found(what: str, text: str, home: Home) -> InputError:
    server = f" or at {store_name(home.path)}" if external_uri(home.path) else ""
    hint = suggest(text, home.names(), most=8) or "`rltrack runs` lists the names."
    return InputError(f"There is no {what} {text!r} in {home.path}{server}. {hint}")
