"""A study's trials as its folder keeps them: a row each, readable without Optuna."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from rltrack.config.ranges import label
from rltrack.config.tune_schema import Objective, is_maximized
from rltrack.store.files import read_json
from rltrack.store.reader import TRIALS, RunReader

if TYPE_CHECKING:
    import pandas as pd

Row: TypeAlias = dict[str, Any]


def read_trials(study: RunReader) -> list[Row]:
    path = study.file(TRIALS)
    return read_json(path)["trials"] if path else []


def rank(rows: Iterable[Row], objective: Objective) -> list[Row]:
    """The complete trials, best first."""
    complete = [row for row in rows if row["state"] == "COMPLETE"]
    sign = -1 if is_maximized(objective) else 1
    return sorted(complete, key=lambda row: (sign * row["value"], row["number"]))


def trial_folder(number: int) -> str:
    return f"trial-{number}"


def name_winner(winner: Mapping[str, Any]) -> str:
    return "the untuned config" if winner["number"] is None else f"trial {winner['number']}"


def trials_frame(rows: Sequence[Row], objectives: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    def flatten(row: Row) -> dict[str, Any]:
        values = zip(objectives, row["values"] or (), strict=False) if len(objectives) > 1 else ()
        return {
            **{name: row[name] for name in ("number", "state", "value")},
            **dict(values),
            **{key: label(value) for key, value in row["params"].items()},
            "failure": row["failure"],
        }

    return pd.DataFrame(map(flatten, rows))
