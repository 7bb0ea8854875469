"""What only the coordinator knows of a trial: its objective and its state."""

from pathlib import Path

from rltrack.analysis.trials import Row, trial_folder
from rltrack.store.reader import RECORD, RunReader
from rltrack.tracking.writer import add_to_ended

_STATES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}


def log_trial_facts(study: Path, row: Row, *, is_winner: bool = False) -> None:
    """Facts that the trial has already are not logged again."""
    folder = study / trial_folder(row["number"])
    if row["state"] not in _STATES or not (folder / RECORD).exists():
        return
    trial, state = RunReader.read(folder), "winner" if is_winner else _STATES[row["state"]]
    facts = {"state": state, "objective": row["value"]}
    if trial.status != "RUNNING" and not facts.items() <= trial.summary.items():
        is_new = row["value"] not in (None, trial.summary.get("objective"))
        metrics = {"objective": row["value"]} if is_new else {}
        add_to_ended(trial, metrics, {"rltrack.state": state}, facts)
