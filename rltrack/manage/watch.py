"""`watch`: a snapshot of what is running, from the files that it writes. It changes nothing."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrack.analysis.progress import Progress, SeedProgress, trouble_of
from rltrack.analysis.trials import is_minimized, rank, read_trials
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.storage.home import Home
from rltrack.storage.journal import Journal
from rltrack.storage.record import RunRecord, has_ended, is_started

_CURVES = {"evaluation": "eval/return_mean", "train_return": "train/rolling_return"}
_CURVE_POINTS = 40
_MOST_LEADERS = 3


def watch(name: str | None = None, *, home: str | Path | None = None) -> dict[str, Any]:
    """Return a snapshot of all that is running in the home, or of one run, sweep or study.

    It is a dict whose `runs` each have a `name`, a `state`, their `progress` from 0 to 1,
    `steps_per_second`, `seconds_left`, and `seeds` with their evaluations and warnings. A study
    also has `leaders` and `runs_spent`. Work whose process has died is listed as "dead".

    Args:
        name: Only this one, even if it has ended.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        for run in rltrack.watch()["runs"]:
            print(run["name"], run["state"], run["seconds_left"])
    """
    return {"runs": snapshot(Home(home), name)}


def snapshot(home: Home, name: str | None, also: Collection[str] = ()) -> list[dict[str, Any]]:
    """Those in `also` are listed even if they have ended."""
    if name:
        top, _, part = name.rstrip("/").partition("/")
        if not (folder := home.find(top) / part).is_dir() or (part and not is_started(folder)):
            raise InputError(f"{top!r} has no {part} yet.")
        return [_describe(folder, home)]
    found = []
    for one in home.names():
        # One that is damaged, or is removed meanwhile, hides no other. `runs` reports it.
        with suppress(InputError, FileNotFoundError):
            folder = home.folder(one)
            if one in also or (is_started(folder) and not has_ended(folder)) or home.is_held(one):
                found.append(_describe(folder, home))
    return found


def _describe(folder: Path, home: Home) -> dict[str, Any]:
    parts = folder.relative_to(home.path / "runs").parts
    holder = home.holder(parts[0])  # first, or work that has just ended would seem dead
    entry: dict[str, Any] = {"name": "/".join(parts), "process": holder and str(holder)}
    if not (run := RunRecord.find(folder)):
        unknown = ("kind", "agent", "env", "progress", "steps_per_second", "seconds_left", "queue")
        state = "starting" if holder else "dead"
        status = "RUNNING" if holder else "KILLED"
        return entry | {"status": status, "state": state, **dict.fromkeys(unknown), "seeds": []}
    is_over = run.has_ended and len(parts) > 1
    holder = None if is_over else holder or home.holder(parts[0])  # or it has just begun
    progress, info = Progress(run, holder), run.info
    is_run = info.kind not in ("study", "sweep")
    seeds = [one for one in progress.seeds if is_run or not one.run.has_ended]
    entry |= {
        "kind": "run" if is_run else info.kind,
        "origin": info.tags.get(Tag.ORIGIN, "train"),
        "agent": info.params.get("agent.name"),
        "env": info.params.get("env.id"),
        "status": run.status if holder or run.has_ended else "KILLED",
        "state": _state(progress),
        **progress.as_json(),
        "seeds": [_seed(one, folder) for one in seeds],
    }
    if info.kind == "sweep":
        entry["cells"] = dict(Counter(cell.status for cell in run.children()))
        if n_waiting := len(home.manifest(parts[0]).cells) - sum(entry["cells"].values()):
            entry["cells"]["WAITING"] = n_waiting
    return entry | _study(progress) if info.kind == "study" else entry


def _state(progress: Progress) -> str:
    run, holder = progress.run, progress.holder
    if not holder:
        return run.status.lower() if run.has_ended else "dead"
    if trouble := trouble_of(holder):
        return trouble
    if progress.queue and not progress.queue.running:
        return "queued"
    states = {seed.state for seed in progress.seeds if seed.is_active}
    if states == {"slow"}:
        return "slow"
    return "busy" if run.has_ended and not states else "running"


def _seed(seed: SeedProgress, top: Path) -> dict[str, Any]:
    folder, journal = seed.run.folder, Journal(seed.run.folder)
    alone = "seed" if seed.run.seed is None else f"seed-{seed.run.seed}"
    curves = {name: journal.outline(key, _CURVE_POINTS) for name, key in _CURVES.items()}
    return {
        "name": alone if folder == top else folder.relative_to(top).as_posix(),
        "state": seed.state,
        "steps": seed.steps,
        "total_steps": seed.total_steps,
        "steps_per_second": seed.steps_per_second,
        "seconds_left": seed.seconds_left,
        "quiet_seconds": seed.quiet_seconds,
        **{name: curve[-1][1] if curve else None for name, curve in curves.items()},
        "curve": curves["evaluation"] or curves["train_return"],
        "warnings": list(seed.run.summary.health.values()),
    }


def _study(progress: Progress) -> dict[str, Any]:
    study, plan = progress.run, progress.run.summary.progress
    rows = read_trials(study)
    params = {row["number"]: row["params"] for row in rows}
    leaders: list[dict[str, Any]] = [
        {"number": one["number"], "score": one["score"], "n_seeds": len(one["seeds"])}
        for one in plan.get("leaders", [])
    ] or [
        {"number": row["number"], "score": row["value"], "n_seeds": None}
        for row in rank(rows, minimize=is_minimized(study))
    ]
    most = plan.get("search_runs") if plan.get("stage") == "test" else None  # the test is extra
    return {
        "stage": None if study.is_finished else plan.get("stage"),
        "trials": dict(Counter(row["state"] for row in rows)),
        "total_trials": study.info.params.get("tune.trials"),
        "runs_spent": round(progress.runs_spent if most is None else most, 2),
        "budget": study.info.params.get("tune.budget"),
        "leaders": [
            one | {"params": params.get(one["number"], {})} for one in leaders[:_MOST_LEADERS]
        ],
    }
