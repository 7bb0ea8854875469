"""Runs, a line each; or one run, with its config."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from rich.cells import cell_len

from rltrack.analysis.differences import differing_params
from rltrack.analysis.results import Result
from rltrack.cli.command import Output
from rltrack.cli.summaries import headline, summarize
from rltrack.storage.home import Home, quote
from rltrack.text import CUT_NOTE, cell, count, marked, param

_MOST_PARAMS = 5
_PARTS = {"run": ("runs", "seed"), "study": ("trials", "trial"), "sweep": ("cells", "cell")}
_OPTIONAL = ("tags", "params")


def list_runs(entries: Sequence[dict[str, Any]], home: Home, sort: str | None) -> Output:
    if not entries and home.names():
        return Output({"runs": []}, ["No run matches."], ["rltrack runs"])
    if not entries:
        lines = [f"There are no runs in {home.path}."]
        return Output({"runs": []}, lines, ["rltrack train dqn CartPole-v1"])
    varying = _varying_params(entries)
    rows = [_row(entry, sort, varying[entry["agent"], entry["env"]]) for entry in entries]
    headers = [key for key in rows[0] if key not in _OPTIONAL or any(row[key] for row in rows)]
    table = _columns(headers, [[cell(row[key]) for key in headers] for row in rows])
    next_command = f"rltrack runs {quote(entries[0 if sort else -1]['name'])}"
    notes = ["", CUT_NOTE] if any(entry["is_cut"] for entry in entries) else []
    return Output({"runs": entries}, [table, *notes], [next_command])


def show_run(result: Result) -> Output:
    summary = summarize(result)
    data, lines = summary.data, list(summary.lines)
    labels = {"Tags": ", ".join(data["tags"]), "Note": data["note"]}
    lines[1:1] = [f"{label}: {text}" for label, text in labels.items() if text]
    if (config := result.folder / "config.yaml").exists():
        lines += ["", f"Config ({config}):", config.read_text(encoding="utf-8").rstrip()]
    elif data["params"]:
        lines += ["", *(f"{cell(key)}: {param(value)}" for key, value in data["params"].items())]
    return replace(summary, lines=lines)


def _varying_params(entries: Sequence[dict[str, Any]]) -> dict[tuple[str, str], list[str]]:
    """Among the runs of each agent on each env. Between agents nearly everything differs."""
    alike: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for entry in entries:
        alike[entry["agent"], entry["env"]][entry["name"]] = entry["params"]
    return {
        what: [key for key in differing_params(own) if not key.startswith("tune.")]
        for what, own in alike.items()
    }


def _row(entry: dict[str, Any], sort: str | None, varying: Sequence[str]) -> dict[str, Any]:
    key, noun = _PARTS[entry["kind"]]
    size = count(len(entry[key]), noun)
    params = [f"{key}={param(entry['params'][key])}" for key in varying if key in entry["params"]]
    rest = [f"and {len(params) - _MOST_PARAMS} more"] if len(params) > _MOST_PARAMS else []
    return {
        "name": entry["name"],
        "what": headline(entry),
        "status": entry["status"],
        "size": size,
        "score": marked(entry["score"], entry["is_cut"]),
        **({cell(sort): entry["sort_value"]} if "sort_value" in entry else {}),
        "started": f"{datetime.fromtimestamp(entry['start_time']):%Y-%m-%d %H:%M}",
        "tags": ", ".join(entry["tags"]),
        "params": " ".join(params[:_MOST_PARAMS] + rest),
    }


def _columns(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of rich's takes seconds for a thousand rows."""
    widths = [max(map(cell_len, column)) for column in zip(headers, *rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = zip(row, widths, strict=True)
        return "   ".join(text + " " * (width - cell_len(text)) for text, width in cells).rstrip()

    rule = "─" * (sum(widths) + 3 * (len(widths) - 1))
    return "\n".join([line(headers), rule, *map(line, rows)])
