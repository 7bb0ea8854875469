"""Bringing the loggers up to date with a run that is no longer running."""

from rltrack.config.schema import Component
from rltrack.config.secrets_file import read_secrets
from rltrack.config.variables import fill
from rltrack.errors import InputError
from rltrack.store.home import Home
from rltrack.store.stored import RECORD, StoredRun
from rltrack.tracking.delivery import Delivery
from rltrack.tracking.record import close_abandoned


def sync_run(name: str, home: Home) -> list[str]:
    """Returns what has gone wrong. A run that is alive does its own delivering."""
    folder = home.find(name)
    if home.is_held(name) or not (folder / RECORD).exists():
        return []
    try:
        return _sync(name, home)
    except InputError as error:  # one that is damaged holds up no other
        return [str(error)]


def _sync(name: str, home: Home) -> list[str]:
    folder, manifest = home.find(name), home.manifest(name)
    config = manifest["definition"]["base"] if manifest["kind"] == "study" else manifest["config"]
    problems = []
    with home.hold(name):
        close_abandoned(StoredRun.read(folder), "KILLED", "Its process died.")
        for index, stored in enumerate(config["loggers"]):
            try:
                logger = fill(stored, ("loggers", str(index)), read_secrets(folder))
                delivery = Delivery(folder, Component(**logger))
            except InputError as error:
                problems.append(str(error))
                continue
            delivery.catch_up()
            if delivery.failure:
                problems.append(f"the {delivery.name} logger failed: {delivery.failure}")
    return problems
