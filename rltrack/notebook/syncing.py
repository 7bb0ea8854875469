"""`sync`: sending the loggers what they have missed, and taking over what was done in MLflow."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rltrack.errors import InputError, describe, is_disk_full
from rltrack.notebook import moves
from rltrack.notebook.exchange import Exchange, exchange, has_unseen_training, links_under
from rltrack.notebook.recounting import needs_recount
from rltrack.store.home import Home
from rltrack.store.mlflow_labels import read_shown
from rltrack.store.mlflow_store import destination_in_use
from rltrack.tracking.sync import Outcome, sync_runs


def sync(name: str | None = None, *, home: str | Path | None = None) -> dict[str, Outcome]:
    """Of one run or of all. Each outcome has a `state` and a list of `problems`."""
    place = Home(home)
    removed = [one for one in moves.trashed(place) if name in (None, moves.name_of(one))]
    of_removed = _exchange_all(removed, place)
    names = place.names() if name is None else [name] if place.has(name) else []
    if name and not (names or removed):
        place.find(name)
    outcomes = sync_runs([place.folder(one).name for one in names] if name else names, place)
    of_others = _exchange_all([place.path / "runs" / one for one in outcomes], place)
    for folder, (moved, news) in (of_removed | of_others).items():
        # A run in the trash may share its name with one that is not.
        outcome = outcomes.pop(folder.name, None) or outcomes.get(moved.name, Outcome())
        if moves.is_trashed(moved) and not moves.is_trashed(folder):
            outcome = Outcome()
        problems = outcome.problems or news.problems
        key = moved.name if moves.name_of(moved) in outcomes else moves.name_of(moved)
        outcomes[key] = Outcome(problems, news.state or outcome.state)
    return outcomes


def tell_stores(folder: Path, home: Home, *, is_just_labelled: bool = False) -> Path:
    """After a change to a folder, which stands whether or not MLflow and Optuna answer."""
    try:
        return exchange(folder, home, is_just_labelled=is_just_labelled)[0]
    except Exception as error:
        logging.getLogger("rltrack").warning(
            "Warning: MLflow or Optuna is behind. `rltrack sync` will bring it up to date. (%s)",
            "The disk is full." if is_disk_full(error) else describe(error)[:200],
        )
        return folder


def after_resume(name: str, home: Home) -> str:
    """Restore it if it is in MLflow's bin, and leave out its deleted seeds. Returns its name."""
    folder = home.find(name)
    if has_unseen_training(folder, home) or needs_recount(folder):
        for moved, outcome in _exchange_all([folder], home).values():
            name = moves.name_of(moved)
            if news := "; ".join(outcome.problems) or outcome.state:
                logging.getLogger("rltrack").warning("%s: %s", name, news)
    return name


def _exchange_all(folders: Sequence[Path], home: Home) -> dict[Path, tuple[Path, Outcome]]:
    """For each that needed it, where it now is and what came of it."""
    destination = destination_in_use(home.path)
    links = {folder: links_under(folder, destination) for folder in folders}
    known = {}
    with suppress(Exception):  # sending has the same trouble, and reports it for each run
        known = read_shown(home.path, [link for own in links.values() for link in own.values()])
    results = {}
    for folder, own in links.items():
        try:
            if Exchange.of(folder, home, own, known).is_needed():
                with moves.editing(home):
                    moved, news = exchange(folder, home)
                results[folder] = moved, Outcome(state="; ".join(news))
        except Exception as error:
            problem = str(error) if isinstance(error, InputError) else describe(error)
            results[folder] = folder, Outcome([problem])
    return results
