"""How `watch` draws a snapshot. It fits 80 columns."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.constrain import Constrain
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from rltrack.config.env_names import short_name
from rltrack.storage.home import quote
from rltrack.storage.queue import QueueState
from rltrack.text import cell, count, duration

Entry = dict[str, Any]

_BARS, _CURVE_WIDTH = "▁▂▃▄▅▆▇█", 14
_MOST_COLUMNS, _MOST_WARNINGS, _MOST_GONE = 100, 3, 5
_USUAL_SECTION = re.compile(r"^(agent|params|env\.kwargs)\.")
_COLORS = {"running": "green", "finished": "green", "dead": "red", "failed": "red"}
_STAGES = {"search": "Searching", "confirm": "Confirming", "test": "Testing the winner"}
_EXPLANATIONS = {
    "dead": "Its process has died.",
    "slow": "Its process is alive ({process}), but has logged nothing for a while.",
    "silent": "Its process ({process}) has missed its heartbeats, and may be dead.",
    "suspended": "Its process ({process}) is suspended.",
    "busy": "Its process ({process}) is starting, or sending its logs.",
}


def fitted(entries: Sequence[Entry], console: Console) -> RenderableType:
    """With as many seeds as the terminal has lines for; or else with a line for each entry."""
    for most in (console.height, 16, 12, 8, 6, 4, 3, 2, 1, 0):
        view = draw(entries, most)
        if len(console.render_lines(view, pad=False)) <= console.height:
            return view
    in_order = sorted(entries, key=lambda one: not one["process"])
    return Constrain(Group(*(_heading(one, _figures(one)) for one in in_order)), _MOST_COLUMNS)


def draw(entries: Sequence[Entry], most_seeds: int | None = None) -> RenderableType:
    """Among several, those that are no longer alive come last, with a line each."""
    gone = [one for one in entries if not one["process"]] if len(entries) > 1 else []
    blocks = [Group(*_block(one, most_seeds)) for one in entries if one not in gone]
    if gone:
        rest = len(gone) - _MOST_GONE
        more = [Text(f"and {rest} more, which `rltrack runs` lists", "dim")] if rest > 0 else []
        blocks.append(Group(*map(_heading, gone[-_MOST_GONE:]), *more))
    spaced = [part for block in blocks for part in (Text(), block)]
    return Constrain(Group(*spaced[1:]), _MOST_COLUMNS)


def sparkline(values: Sequence[float]) -> str:
    values = list(filter(math.isfinite, values))
    if (n := min(len(values), _CURVE_WIDTH)) < 2:
        return ""
    shown = [values[round(i * (len(values) - 1) / (n - 1))] for i in range(n)]
    low, span = min(shown), max(shown) - min(shown) or 1
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in shown)


def _block(entry: Entry, most_seeds: int | None) -> Iterator[RenderableType]:
    yield _heading(entry)
    yield _bar(entry)
    if text := _EXPLANATIONS.get(entry["state"]):
        if entry["state"] == "dead" and entry.get("origin", "train") == "train":
            text += f" Continue with: rltrack resume {quote(entry['name'].partition('/')[0])}"
        yield Text(cell(text.replace("{process}", str(entry["process"]))), _color(entry["state"]))
    if entry["queue"]:
        yield Text(cell(str(QueueState(**entry["queue"]))), "yellow")
    if entry["kind"] == "sweep":
        yield Text(f"Cells: {_tally(entry['cells'])}.")
    if entry["kind"] == "study":
        yield from _study(entry)
    seeds = entry["seeds"]
    if most_seeds is not None and len(seeds) > most_seeds:  # trouble first, and the ended last
        seeds = sorted(seeds, key=lambda one: (one["state"] != "slow", one["state"] != "running"))
    if shown := seeds[:most_seeds]:
        yield _seeds(shown)
        if len(seeds) > len(shown):
            yield Text(f"  and {len(seeds) - len(shown)} more", "dim")
    yield from _warnings(seeds)


def _heading(entry: Entry, figures: str = "") -> RenderableType:
    what = " on ".join(short_name(str(one)) for one in (entry["agent"], entry["env"]) if one)
    kind = f"{entry['kind']} of " if what and entry["kind"] != "run" else ""
    title = Text.assemble((cell(entry["name"]), "bold"), "  ", (cell(kind + what), "dim"))
    title.no_wrap, title.overflow = True, "ellipsis"
    line = Table.grid(Column(ratio=1), Column(no_wrap=True), padding=(0, 2), expand=True)
    line.add_row(title, Text.assemble(figures, "  ", (entry["state"], _color(entry["state"]))))
    return line


def _bar(entry: Entry) -> RenderableType:
    bar = [] if entry["progress"] is None else [ProgressBar(1, entry["progress"], width=34)]
    line = Table.grid(padding=(0, 2))
    line.add_row(*bar, Text(_figures(entry)))
    return line if _figures(entry) else Group()


def _figures(entry: Entry) -> str:
    share, speed, left = entry["progress"], entry["steps_per_second"], entry["seconds_left"]
    figures = [
        *([] if share is None else [f"{math.floor(100 * share)}%"]),
        *([f"{_speed(speed)} steps/s"] if speed else []),
        *([] if left is None else [f"{duration(left)} left"]),
    ]
    return "   ".join(figures)


def _study(entry: Entry) -> Iterator[RenderableType]:
    of_budget = f" of {entry['budget']:,}" if entry["budget"] else ""
    of_total = f" of {entry['total_trials']:,}" if entry["total_trials"] else ""
    stage = f"{_STAGES[entry['stage']]}. " if entry["stage"] and entry["process"] else ""
    yield Text(f"{stage}Spent {entry['runs_spent']:,.1f}{of_budget} runs.")
    if trials := entry["trials"]:
        yield Text(f"Trials: {sum(trials.values()):,}{of_total}; {_tally(trials)}.")
    if entry["leaders"]:
        table = _table("leader", ">score", "params")
        for one in entry["leaders"]:
            who = "untuned" if one["number"] is None else f"trial-{one['number']}"
            seeds = f" ({count(one['n_seeds'], 'seed')})" if one["n_seeds"] else ""
            params = (f"{_USUAL_SECTION.sub('', k)}={cell(v)}" for k, v in one["params"].items())
            _add(table, who + seeds, one["score"], " ".join(params))
        yield table


def _seeds(seeds: Sequence[Entry]) -> RenderableType:
    key = "evaluation" if any(one["evaluation"] is not None for one in seeds) else "train_return"
    score = "eval" if key == "evaluation" else "return"
    table = _table("seed", ">steps", ">steps/s", ">left", f">{score}", "")
    for one in seeds:
        total = f"/{_short(one['total_steps'])}" if one["total_steps"] else ""
        left = Text(one["state"], _color(one["state"]))
        if one["state"] == "slow":
            left.plain = f"quiet {_clock(one['quiet_seconds'])}"
        elif one["state"] == "running":
            left = Text("-" if one["seconds_left"] is None else _clock(one["seconds_left"]))
        curve = [] if one[key] is None else [value for _, value in one["curve"]]
        speed = one["steps_per_second"] and _speed(one["steps_per_second"])
        steps = _short(one["steps"]) + total
        _add(table, one["name"], steps, speed, left, one[key], Text(sparkline(curve), "cyan"))
    return table


def _warnings(seeds: Sequence[Entry]) -> Iterator[RenderableType]:
    """Seeds word the same trouble with their own figures, so each shows only once."""
    alike: dict[str, list[tuple[str, str]]] = {}
    for seed in seeds:
        for text in seed["warnings"]:
            alike.setdefault("".join(filter(str.isalpha, text)), []).append((seed["name"], text))
    for (name, text), *others in list(alike.values())[:_MOST_WARNINGS]:
        more = f" and {len(others)} more" if others else ""
        yield Text(cell(f"Warning, {name}{more}: {text}"), "yellow")


def _table(*headers: str) -> Table:
    """`>` aligns a column to the right. The last takes the width that is left."""
    table = Table(box=None, header_style="dim", padding=(0, 0, 0, 2), expand=True)
    for header in headers:
        name = header.lstrip(">")
        table.add_column(name, justify="left" if name == header else "right", no_wrap=True)
    table.columns[-1].ratio = 1
    return table


def _add(table: Table, *values: Any) -> None:
    table.add_row(*(one if isinstance(one, Text) else Text(cell(one)) for one in values))


def _color(state: str) -> str:
    return _COLORS.get(state, "yellow")


def _tally(counts: dict[str, int]) -> str:
    words = {"FAIL": "failed", "KILLED": "stopped"}
    return ", ".join(f"{n:,} {words.get(state, state.lower())}" for state, n in counts.items())


def _speed(speed: float) -> str:
    return f"{speed:,.0f}" if speed >= 10 else f"{speed:.2g}"


def _short(steps: int) -> str:
    for size, unit in ((10**9, "G"), (10**6, "M"), (1000, "k")):
        if steps >= size:
            return f"{math.floor(10 * steps / size) / 10:g}{unit}"
    return str(steps)


def _clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
