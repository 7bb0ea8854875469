"""A study's trials and a sweep's cells, as their folders keep them."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NotRequired

from rltrack.config.command import agent_in, env_in
from rltrack.config.ranges import label
from rltrack.storage.files import read_json
from rltrack.storage.manifest import Manifest
from rltrack.storage.migrations import migrate_trials
from rltrack.storage.record import TRIALS, RunRecord, is_started
from rltrack.storage.summary import CutMark, Finalist, Measured, WinnerSummary
from rltrack.text import cell, param

if TYPE_CHECKING:
    import pandas as pd


class Row(CutMark, Measured):
    """A trial, as trials.json has it."""

    number: int
    state: str
    """Optuna's name for it."""
    params: dict[str, Any]
    value: float | None
    """The first of `values`. Only a complete trial has either."""
    values: list[float] | None
    failure: str | None
    env_values: NotRequired[list[float]]
    """In a study of several envs, each one's own value."""


def read_trials(study: RunRecord) -> list[Row]:
    path = study.file(TRIALS)
    return read_json(path)["trials"] if path else []


def read_evaluations(study: RunRecord, number: int) -> "pd.Series":
    """A trial's mean evaluation return on the seeds of the search, by step."""
    import pandas as pd

    folder = study.folder / trial_folder(number)
    if not is_started(folder):  # its values clashed
        return pd.Series()
    trial = RunRecord.read(folder, study.info)
    if "command" in trial.info.params:  # a script is compared by its first seed
        return pd.Series(dict(next((one.summary.evaluations for one in trial.seeds()), [])))
    return trial.metric("eval/return_mean")


def is_minimized(study: RunRecord) -> bool:
    """Of its first objective, whose code is not loaded for this."""
    path = study.file(TRIALS)
    return migrate_trials(read_json(path) if path else {}, study.info.params)["minimize"]


def rank(rows: Iterable[Row], *, minimize: bool) -> list[Row]:
    """The complete trials, best first. The infeasible ones come last, the nearest first."""
    complete = [row for row in rows if row["state"] == "COMPLETE"]
    sign = 1 if minimize else -1
    return sorted(
        complete, key=lambda row: (row.get("violation", 0), sign * value_of(row), row["number"])
    )


def value_of(complete: Row) -> float:
    assert complete["value"] is not None
    return complete["value"]


def remark(measured: Measured) -> str:
    """To follow a score, in a study with constraints."""
    if "metrics" not in measured:
        return ""
    shown = ", ".join(f"{cell(key)}={param(value)}" for key, value in measured["metrics"].items())
    return f" with {shown}{'' if measured['feasible'] else ', infeasible'}"


def objective_heading(objective: str) -> str:
    """Without the folder of a file that it names."""
    return re.sub(r"^(m..:)?.*[/\\](?=[^/\\]*\.py:)", r"\1", objective)


def trial_folder(number: int) -> str:
    return f"trial-{number}"


def in_words(folder: str) -> str:
    """A part's folder as users read it. The untuned config's says `preset`, even if it has none."""
    return re.sub("[-/]", " ", folder.replace("-preset", "-untuned"))


def folder_on_env(folder: str, index: int) -> str:
    """Where a study of several envs has that folder's like for another of them."""
    top, slash, rest = folder.partition("/")
    return f"{top}-env-{index + 1}{slash}{rest}" if index else folder


def name_winner(winner: WinnerSummary | Finalist) -> str:
    return "the untuned config" if winner["number"] is None else f"trial {winner['number']}"


def trials_frame(rows: Sequence[Row], objectives: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    has_cut_scores = any(row.get("is_cut") for row in rows)
    is_constrained = any("metrics" in row for row in rows)

    def flatten(row: Row) -> dict[str, Any]:
        values = zip(objectives, row["values"] or (), strict=False) if len(objectives) > 1 else ()
        return {
            "number": row["number"],
            "state": row["state"],
            "value": row["value"],
            **({"is_cut": row.get("is_cut", False)} if has_cut_scores else {}),
            **dict(values),
            **({"feasible": row.get("feasible")} if is_constrained else {}),
            **row.get("metrics", {}),
            **{f"value on env {n}": one for n, one in enumerate(row.get("env_values", ()), 1)},
            **{key: label(value) for key, value in row["params"].items()},
            "failure": row["failure"],
        }

    return pd.DataFrame(map(flatten, rows))


def cell_folder(number: int) -> str:
    return f"cell-{number}"


def cell_number(cell: RunRecord) -> int | None:
    """None for one that is read from MLflow, without its folder."""
    kind, _, number = cell.info.folder.name.partition("-")
    return int(number) if kind == "cell" else None


def read_cells(sweep: RunRecord) -> list[dict[str, Any]]:
    """Also those that have not started."""
    return [
        {
            "name": f"{sweep.info.name}/{cell_folder(number)}",
            "label": cell.label,
            "agent": agent_in(cell.config),
            "env": env_in(cell.config),
            "params": cell.varied,
        }
        for number, cell in enumerate(Manifest.read(sweep.folder).cells)
    ]
