"""The one number by which runs are listed and sorted."""

from collections.abc import Iterable
from statistics import fmean

from rltrack.plugin.episode import CUT
from rltrack.store.labels import counted
from rltrack.store.reader import RunReader
from rltrack.tracking.outside import ORIGIN


def score_of(run: RunReader, seeds: Iterable[RunReader] | None = None) -> float | None:
    """A run's mean `final_return`, or a study's held-out value. `seeds` spares reading them again.

    A study that was not confirmed has its winner's value in the search, and a run that rltrack did
    not train has its last rolling return.
    """
    if run.info.kind == "study":
        winner = run.summary.get("winner") or {}
        return winner.get("test_value" if winner.get("test_seeds") else "search_value")
    if run.info.kind == "sweep" or not run.info.params.get("env.id"):  # its seeds are not alike
        return None
    key = "rolling_return" if ORIGIN in run.info.tags else "final_return"
    scores = [seed.summary.get(key) for seed in counted(run.seeds() if seeds is None else seeds)]
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None


def is_cut(run: RunReader, seeds: Iterable[RunReader] | None = None) -> bool:
    """Whether that score comes from any episode that was cut before the env ended it."""
    if run.info.kind == "study":
        return (run.summary.get("winner") or {}).get("is_cut", False)
    return any(seed.summary.get(CUT) for seed in counted(run.seeds() if seeds is None else seeds))
