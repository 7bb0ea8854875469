"""The summary of one run, sweep or study, as `train`, `resume` and `runs NAME` print it."""

from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rltrack.analysis.results import Result, RunResult, SweepResult
from rltrack.analysis.trials import name_winner, objective_heading
from rltrack.cli.command import Output
from rltrack.cli.tables import table
from rltrack.config.env_names import short_name
from rltrack.core.episode import CUT, TEST_SET
from rltrack.manage.listing import headline, status_of
from rltrack.storage.home import quote
from rltrack.storage.summary import RaceSummary, Summary, WinnerSummary
from rltrack.text import CUT_NOTE, TRAINING_NOTE, cell, count, marked, param, span

if TYPE_CHECKING:
    from rltrack.analysis.tables import Table

_MOST_TRIALS_SHOWN = 20
_CUT_COUNTS = {"final_return": "cut_episodes", "best_return": "best_cut_episodes"}


def summarize(result: Result) -> Output:
    data, name = result.as_json(), quote(result.name)
    heading = f"{result.name}: {headline(data)}, {status_of(data)}"
    top = quote(result.name.partition("/")[0])
    next_commands = [f"rltrack ui {top}"]
    if isinstance(result, RunResult):
        lines = _describe_seeds(data["runs"])
        if deleted := data["deleted_seeds"]:
            lines.append(f"Seeds deleted in MLflow, and left out: {', '.join(map(str, deleted))}")
        next_commands.append(f"rltrack plot {name} -o curve.png")
    elif isinstance(result, SweepResult):
        lines = _describe_cells(data["cells"])
        next_commands += [f"rltrack plot {name} -o curves.png", f"rltrack compare {name}"]
    else:
        # It brings pandas and SciPy, which would double the time of a listing.
        from rltrack.analysis.study_tables import (
            describe_nearest,
            edge_warnings,
            search_tables,
            winner_tables,
        )

        lines = _describe_trials(data)
        named = Summary(
            winner=data["winner"] or WinnerSummary(),
            race=data["race"] or RaceSummary(),
            amendments=data["amendments"],
            score_name=objective_heading(data["objective"][0]),
        )
        lines += _titled(search_tables(named) if data["winner"] or data["nearest"] else [])
        lines += _describe_winner(data["winner"])
        if data["nearest"]:
            lines += ["", describe_nearest(data["nearest"])]
        if data["winner"]:
            lines += _titled(winner_tables(data["winner"]))
            lines += edge_warnings(data["winner"])
            next_commands.append(f"rltrack train --from-study {name}")
            if data["winner"]["number"] is not None:
                next_commands.append(f"rltrack ablate {name}")
    if data["is_scored_by_training"]:
        lines += ["", TRAINING_NOTE]
    if _has_cut_scores(data):
        lines += ["", CUT_NOTE]
    if result.status == "KILLED" and data["origin"] == "train":
        next_commands.insert(0, f"rltrack resume {top}")
    if result.status == "RUNNING":
        next_commands = [f"rltrack watch {name}", f"rltrack stop {top}", f"rltrack ui {top}"]
    return Output(data, [heading, "", *lines], next_commands)


def _titled(tables: Sequence["Table"]) -> list[Any]:
    blocks = (
        ["", one.title, table(one.headers, one.rows), *filter(None, [one.caption])]
        for one in tables
    )
    return [line for block in blocks for line in block]


def _has_cut_scores(data: dict[str, Any]) -> bool:
    parts = [*data.get("runs", ()), *data.get("cells", ()), *data.get("trials", ())]
    keys = ["is_cut", "preset_is_cut", *_CUT_COUNTS.values()]
    keys += [TEST_SET + key for key in _CUT_COUNTS.values()]
    return any(one.get(key) for one in [data.get("winner") or {}, *parts] for key in keys)


def _with_interval(value: float, interval: Sequence[float] | None, is_cut: bool = False) -> str:
    bounds = f" (95% interval {span(interval)})" if interval else ""
    return f"{marked(value, is_cut)}{bounds}"


def _describe_seeds(runs: Sequence[dict[str, Any]]) -> list[Any]:
    from rltrack.stats import mean_interval  # scipy takes a second, which a listing can spare

    keys: Sequence[str] = (
        "seed",
        "status",
        "steps",
        "final_return",
        "best_return",
        *(["success_rate"] if any(run["success_rate"] is not None for run in runs) else []),
        "engine",
        "device",
    )
    if any(run["rolling_return"] is not None for run in runs):  # rltrack did not train it
        keys = ("seed", "status", "steps", "episodes", "rolling_return")
    if any(run["returns_kind"] and run["best_return"] is not None for run in runs):  # a script did
        keys = ("seed", "status", "steps", "episodes", "final_return", "best_return")
    rows = (
        run | {key: marked(run[key], True) for key, cut in _CUT_COUNTS.items() if run[cut]}
        for run in runs
    )
    lines: list[Any] = [table(keys, ([row[key] for key in keys] for row in rows)), ""]
    for key in ("final_return", "best_return", "success_rate"):
        if len(scores := [run[key] for run in runs if run[key] is not None]) > 1:
            interval = mean_interval(scores)
            if interval and key == "success_rate" and max(scores) <= 1:
                interval = max(interval[0], 0.0), min(interval[1], 1.0)
            is_cut = any(run[_CUT_COUNTS.get(key, "cut_episodes")] for run in runs)
            lines.append(f"Mean {key}: {_with_interval(fmean(scores), interval, is_cut)}")
    for key in dict.fromkeys(key for run in runs for key in run if key.startswith(TEST_SET)):
        scores = [run[key] for run in runs if key in run]
        is_cut = any(run.get(TEST_SET + CUT) or run.get(f"{TEST_SET}best_{CUT}") for run in runs)
        score = _with_interval(fmean(scores), mean_interval(scores), is_cut)
        over = f", over {len(scores)} of {len(runs)} seeds" if len(scores) < len(runs) else ""
        lines.append(f"{'Mean ' if len(runs) > 1 else ''}{cell(key)}: {score}{over}")
    for run in runs:
        if run["solved"]:
            episode, step = run["solved"]["episode"], run["solved"]["step"]
            lines.append(
                f"Seed {run['seed']} solved the env at episode {episode:,}, step {step:,}."
            )
        if run["status"] == "FINISHED" and run["updates"] == 0:
            lines.append(f"Seed {run['seed']} made no update, so it has learned nothing.")
        if run["status"] == "FAILED":
            lines.append(
                f"Seed {run['seed']} failed. {cell(run['error'].strip().splitlines()[-1])}"
            )
    return lines if lines[-1] else lines[:-1]


def _describe_cells(cells: Sequence[dict[str, Any]]) -> list[Any]:
    keys = list(dict.fromkeys(key for one in cells for key in one["params"]))
    rows = [
        [
            *(one["name"], short_name(one["agent"]), short_name(one["env"])),
            *(param(one["params"][key]) if key in one["params"] else None for key in keys),
            *(one["status"], marked(one["score"], one["is_cut"])),
        ]
        for one in cells
    ]
    failures = [
        f"{one['name']} failed. {cell(one['error'].strip().splitlines()[-1])}"
        for one in cells
        if one["status"] == "FAILED" and one["error"]
    ]
    return [table(["cell", "agent", "env", *keys, "status", "score"], rows), *failures]


def _describe_trials(data: dict[str, Any]) -> list[Any]:
    from rltrack.analysis.study_tables import with_constraints
    from rltrack.analysis.tables import Table

    trials, objectives = data["trials"], data["objective"]
    keys = list(dict.fromkeys(key for trial in trials for key in trial["params"]))
    shown, which = trials, "These are the last {} of {}"
    if len(trials) > _MOST_TRIALS_SHOWN and any(one["state"] == "PRUNED" for one in trials):
        shown = [one for one in trials if one["state"] != "PRUNED"]
        which = "These are {} of {}, without the pruned"
    rows = [
        [
            trial["number"],
            trial["state"],
            *(
                marked(one, trial.get("is_cut"))
                for one in trial["values"] or [None] * len(objectives)
            ),
            *(trial["params"].get(key) for key in keys),
        ]
        for trial in shown[-_MOST_TRIALS_SHOWN:]
    ]
    plain = Table("", ["trial", "state", *map(objective_heading, objectives), *keys], rows)
    full = with_constraints(plain, shown[-_MOST_TRIALS_SHOWN:], 2 + len(objectives))
    lines: list[Any] = [table(full.headers, full.rows)]
    if len(trials) > len(rows):
        lines.append(f"{which.format(len(rows), len(trials))}; --json has them all.")
    if front := data.get("pareto"):
        lines.append(f"Pareto front: trials {', '.join(str(trial['number']) for trial in front)}")
    return lines


def _describe_winner(winner: WinnerSummary | None) -> list[str]:
    from rltrack.analysis.study_tables import each_seed, failed_on

    def listed(scores: Sequence[float | None] | None) -> list[str]:
        return [f"    Each seed: {', '.join(each_seed(scores))}"] if scores else []

    if not winner:
        return []
    params = ", ".join(f"{key}={cell(value)}" for key, value in winner["params"].items())
    lines = ["", f"Winner: {name_winner(winner)} ({params})"]
    is_cut = winner.get("is_cut", False)
    if winner["search_value"] is not None:
        lines.append(f"  In the search: {marked(winner['search_value'], is_cut)}")
    if winner["test_value"] is not None:
        score = _with_interval(winner["test_value"], winner["test_interval"], is_cut)
        lines.append(f"  On {count(len(winner['test_seeds']), 'fresh seed')}: {score}")
    elif winner["test_seeds"]:
        lines.append(f"  It {failed_on(winner.get('test_scores', []))}, so it has no score.")
    else:
        lines.append("  Not confirmed.")
    lines += listed(winner.get("test_scores"))
    if winner["number"] is None:
        return lines
    if winner["preset_value"] is not None:
        untuned = marked(winner["preset_value"], winner.get("preset_is_cut"))
        if winner["difference"] is not None:
            gap = _with_interval(winner["difference"], winner["difference_interval"])
            untuned += f"; difference {gap}"
        lines.append(f"  The untuned config: {untuned}")
    elif winner.get("preset_scores"):
        lines.append(f"  The untuned config {failed_on(winner['preset_scores'])}.")
    return lines + listed(winner.get("preset_scores"))
