"""All the runs of a home, a line each."""

import logging
from collections.abc import Sequence
from datetime import datetime
from statistics import fmean
from typing import Any

from rich.cells import cell_len

from rltrack.analysis.results import read_result
from rltrack.cli.command import Output
from rltrack.cli.summaries import headline
from rltrack.errors import explain
from rltrack.media.text import cell, count
from rltrack.store.home import Home, quote
from rltrack.store.journal import Journal
from rltrack.store.reader import RECORD

_HEADERS = ["name", "what", "status", "size", "score", "started"]


def list_runs(home: Home) -> Output:
    entries, rows = [], []
    for name in home.names():
        try:
            folder = home.folder(name)
            if (folder / RECORD).exists() or Journal(folder).size():  # or it has not started
                entry = read_result(name, home).as_json()
                rows.append(_row(entry))
                entries.append(entry)
        except Exception as error:  # whatever its files hold, one run hides no other
            logging.getLogger("rltrack").warning(
                "Warning: %s is left out: %s", name, explain(error)
            )
    if not entries:
        lines = [f"There are no runs in {home.path}."]
        return Output({"runs": []}, lines, ["rltrack train dqn CartPole-v1"])
    next_command = f"rltrack runs {quote(entries[-1]['name'])}"
    return Output({"runs": entries}, [_columns(_HEADERS, rows)], [next_command])


def _row(entry: dict[str, Any]) -> list[str]:
    started = f"{datetime.fromtimestamp(entry['start_time']):%Y-%m-%d %H:%M}"
    values = entry["name"], headline(entry), entry["status"], *_size_and_score(entry), started
    return [cell(value) for value in values]


def _size_and_score(entry: dict[str, Any]) -> tuple[str, float | None]:
    if entry["kind"] == "study":
        winner = entry["winner"] or {}
        score = winner.get("test_value" if winner.get("test_seeds") else "search_value")
        return count(len(entry["trials"]), "trial"), score
    key = "final_return" if entry["origin"] == "train" else "rolling_return"
    scores = [run[key] for run in entry["runs"] if run[key] is not None]
    return count(len(entry["runs"]), "seed"), fmean(scores) if scores and entry["env"] else None


def _columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of rich's takes seconds for a thousand rows."""
    widths = [max(map(cell_len, column)) for column in zip(headers, *rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = zip(row, widths, strict=True)
        return "   ".join(text + " " * (width - cell_len(text)) for text, width in cells).rstrip()

    rule = "─" * (sum(widths) + 3 * (len(widths) - 1))
    return "\n".join([line(headers), rule, *map(line, rows)])
