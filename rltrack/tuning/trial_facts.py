"""What only the coordinator knows of a trial: its objective, its state and its rank."""

from collections.abc import Sequence
from pathlib import Path

from rltrack.analysis.trials import Row, rank, trial_folder
from rltrack.store.reader import RECORD, RunReader
from rltrack.tracking.writer import add_to_ended
from rltrack.tuning.study import Study

_STATES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
_UNTUNED = ("confirm-preset", "test-preset")


def log_trial_facts(study: Path, row: Row) -> None:
    if row["state"] in _STATES:
        _log(study / trial_folder(row["number"]), _STATES[row["state"]], objective=row["value"])


def log_ranks(study: Study, rows: Sequence[Row]) -> None:
    """The winner is first, then those that it was chosen over, then the rest by their objective."""
    folder, summary = study.writer.folder, study.writer.reader().summary
    complete = rank(rows, minimize=study.objective.minimize)
    values = {trial_folder(row["number"]): row["value"] for row in complete}
    as_trial = (row["number"] for row in complete if not study.definition.tuned(row["params"]))
    as_part = (name for name in _UNTUNED if (folder / name / RECORD).exists())
    untuned = next(map(trial_folder, as_trial), None) or next(as_part, None)

    finalists = sorted(
        summary.get("finalists", []),
        key=lambda one: one["score"],
        reverse=not study.objective.minimize,
    )
    leaders = [summary["winner"], *summary.get("race", {}).get("leaders", finalists)]
    names = (untuned if one["number"] is None else trial_folder(one["number"]) for one in leaders)
    order = list(dict.fromkeys([*filter(None, names), *values]))
    for place, name in enumerate(order, 1):
        state = "winner" if place == 1 else "complete"
        _log(folder / name, state, objective=values.get(name), rank=place)
    for name in _UNTUNED:  # it may have won before the study was extended
        is_behind = name not in order and (folder / name / RECORD).exists()
        if is_behind and "rank" in RunReader.read(folder / name).summary:
            _log(folder / name, "complete", rank=len(order) + 1)
    for row in rows:
        if row["state"] != "COMPLETE":
            log_trial_facts(folder, row)
    study.writer.summarize(first_in_rank=order[0])


def _log(folder: Path, state: str, **figures: float | None) -> None:
    """Facts that it has already are not logged again."""
    if not (folder / RECORD).exists():
        return
    run, facts = RunReader.read(folder), {"state": state, **figures}
    if run.status != "RUNNING" and not facts.items() <= run.summary.items():
        new = {k: v for k, v in figures.items() if v is not None and v != run.summary.get(k)}
        add_to_ended(run, new, {"rltrack.state": state}, facts)
