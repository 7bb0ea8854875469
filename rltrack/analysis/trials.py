"""A study's trials as its folder keeps them: a row each, readable without Optuna."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from rltrack.config.ranges import label
from rltrack.store.files import read_json
from rltrack.store.reader import TRIALS
from rltrack.store.stored_run import StoredRun

if TYPE_CHECKING:
    import pandas as pd

Row: TypeAlias = dict[str, Any]


def read_trials(study: StoredRun) -> list[Row]:
    path = study.file(TRIALS)
    return read_json(path)["trials"] if path else []


def is_minimized(study: StoredRun) -> bool:
    """Of its first objective, whose code is not loaded for this. 0.1.0 did not write it down."""
    path = study.file(TRIALS)
    by_name = study.info.params["tune.objective"][0] in ("steps_to_solve", "seconds")
    return read_json(path).get("minimize", by_name) if path else by_name


def rank(rows: Iterable[Row], *, minimize: bool) -> list[Row]:
    """The complete trials, best first."""
    complete = [row for row in rows if row["state"] == "COMPLETE"]
    sign = 1 if minimize else -1
    return sorted(complete, key=lambda row: (sign * row["value"], row["number"]))


def objective_heading(objective: str) -> str:
    """Without the folder of a file that it names."""
    return re.sub(r"^(m..:)?.*[/\\](?=[^/\\]*\.py:)", r"\1", objective)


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
