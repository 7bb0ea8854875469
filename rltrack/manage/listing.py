"""`runs` and `get`: choosing and ordering the runs of a home, and the columns that show them.

A column of the printed table goes in `_columns_of`. One that the data frame, `--where` and `--sort`
know goes in `_COLUMNS`. Both take their values from `as_json` in analysis/results.py.
"""

import logging
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from rltrack.analysis.lookup import find_parts_of_any
from rltrack.analysis.param_differences import differing_params
from rltrack.analysis.results import Result, read_result
from rltrack.analysis.trials import is_minimized
from rltrack.config.env_names import short_name
from rltrack.config.variables import read_json_or_text
from rltrack.core.options import parse_number
from rltrack.errors import InputError, explain, suggest
from rltrack.storage.home import Home
from rltrack.storage.journal import Journal
from rltrack.storage.labels import Labels, counted
from rltrack.storage.record import RunRecord, is_started
from rltrack.text import cell, count, duration, marked, param

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("name", "kind", "status", "agent", "env", "score", "tags", "note", "start_time")
_MOST_PARAMS = 5
_PARTS = {"run": ("runs", "seed"), "study": ("trials", "trial"), "sweep": ("cells", "cell")}
_HIDDEN_IF_EMPTY = ("tags", "params")
_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(<=|>=|==|!=|<|>|=)\s*([^<>=!\s].*?)\s*")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}
_DATE = re.compile(r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?):(\d\d)(?::(\d\d))?(\S*))?)?)?")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_ALIASES = {"started": "start_time"}  # as the list heads it
_ABSENT = object()


class _Period(NamedTuple):
    """All of the year, month, day, minute or second that a date names, in seconds since 1970."""

    start: float
    end: float


@dataclass
class Found:
    entry: dict[str, Any]
    """What `runs --json` lists."""
    folder: Path
    above: "Found | None" = None

    @cached_property
    def run(self) -> RunRecord:
        return RunRecord.read(self.folder)

    def has(self, key: str, pattern: str) -> bool:
        """Whether its `env` or `agent` is that one; or, of a sweep, any cell's."""
        return any(_is_named(one[key], pattern) for one in self.entry.get("cells", [self.entry]))

    def is_tagged(self, wanted: str) -> bool:
        """A part has the tags of what it was found in, too."""
        is_own = any(wanted in _forms(own) for own in self.entry["tags"])
        return is_own or bool(self.above and self.above.is_tagged(wanted))

    def varies(self, key: str) -> bool:
        """Whether only its cells or trials can say what `key` is."""
        if self.entry["kind"] == "run":
            return False
        if key in ("agent", "agent.name", "env", "env.id") and "cells" in self.entry:
            return len({one[key.partition(".")[0]] for one in self.entry["cells"]}) > 1
        return self.entry.get(key, "") is None or self.value(key) is _ABSENT

    def parts(self, home: Home, paths: Sequence[str] | None = None) -> list["Found"]:
        """Its cells or trials; or else those at these paths."""
        if paths is None:
            is_sweep, children = self.entry["kind"] == "sweep", counted(self.run.children())
            paths = [one.folder.name for one in children if is_sweep or one.info.kind == "trial"]
        names = [f"{self.entry['name']}/{path}" for path in paths]
        return [Found(one.entry, one.folder, self) for one in _read_all(names, home)]

    def value(self, key: str) -> Any:
        """A column, a param, or the mean of its seeds' last values of a metric."""
        if key in ("agent", "env"):
            return short_name(str(self.entry[key]))
        if key in _COLUMNS:
            return _ABSENT if self.entry[key] is None else self.entry[key]
        for name in (key, f"{key}.name"):
            if name in self.entry["params"]:
                return self.entry["params"][name]
        if self.entry["kind"] == "run" and len(self.entry["runs"]) == 1:
            return next(_last_values(key, [self.folder, *self.folder.glob("seed-*")]), _ABSENT)
        has_seeds = self.entry["kind"] == "run" or self.entry.get("winner")
        seeds = [seed.folder for seed in counted(self.run.seeds())] if has_seeds else []
        values = list(_last_values(key, seeds)) or list(_last_values(key, [self.folder]))
        return fmean(values) if values else _ABSENT


def runs(
    name: str | None = None, *, home: str | Path | None = None, **query: Any
) -> "pd.DataFrame":
    """Return a data frame with a row for each run, study and sweep, and a column for each param.

    Args:
        name: Only those that match this name or glob.
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.
        **query: The flags of `rltrack runs`: `env`, `agent`, `tag`, `where`, `sort` and `limit`.

    Example:
        best = rltrack.runs(env="CartPole-v1", where="agent.lr<0.01", sort="score", limit=5)
    """
    import pandas as pd

    entries = find_runs(Home(home), name, **query)
    rows = [entry["params"] | {key: entry[key] for key in _COLUMNS} for entry in entries]
    params = dict.fromkeys(key for row in rows for key in row if key not in _COLUMNS)
    metrics = [{"sort_value": entry["sort_value"]} for entry in entries if "sort_value" in entry]
    return pd.DataFrame(rows, columns=[*_COLUMNS, *params]).join(pd.DataFrame(metrics))


def get(name: str, *, home: str | Path | None = None) -> Result:
    """Return the `RunResult`, `StudyResult` or `SweepResult` of an earlier run.

    Args:
        name: Its name, or that of a part such as "lr/trial-3".
        home: The home folder. The default is `RLTRACK_HOME`, or else `./rltrack-runs`.

    Example:
        print(rltrack.get("first").score)
    """
    return read_result(name, Home(home))


def find_runs(
    home: Home,
    name: str | None = None,
    *,
    env: str | None = None,
    agent: str | None = None,
    tag: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    sort: str | None = None,
    limit: int | None = None,
) -> list[dict[str, Any]]:
    """Oldest first, unless sorted. `limit` keeps the first of those, or else the latest."""
    conditions = [_parse(text) for text in _listed(where)]
    tops = list(_read_all(_names(name, home), home))
    keys = [key for key, _, _ in conditions]
    if sort and (key := _split(sort)[1]) not in _COLUMNS:
        keys += [key] if all(one.value(key) is _ABSENT for one in tops) else []
    found = [own for one in tops for own in _candidates(one, keys, _listed(tag), home)]
    everything = [*found, *tops]
    for key, pattern in (("env", env), ("agent", agent)):
        found = [one for one in found if not pattern or one.has(key, pattern)]
    found = [one for one in found if all(map(one.is_tagged, _listed(tag)))]
    for key, compare, wanted in conditions:
        values = _values(key, found, everything)
        found = [
            one for one, own in zip(found, values, strict=True) if _holds(own, compare, wanted)
        ]
    if sort:
        return _sorted(found, sort, everything)[:limit]
    return [one.entry for one in found[-limit if limit else 0 :]]


def listing_table(
    entries: Sequence[dict[str, Any]], sort: str | None
) -> tuple[list[str], list[list[str]]]:
    """The headings and rows that `rltrack runs` prints for at least one entry."""
    varying = _varying_params(entries)
    rows = [_columns_of(entry, sort, varying[entry["agent"], entry["env"]]) for entry in entries]
    headers = [
        key for key in rows[0] if key not in _HIDDEN_IF_EMPTY or any(row[key] for row in rows)
    ]
    return headers, [[cell(row[key]) for key in headers] for row in rows]


def _columns_of(entry: dict[str, Any], sort: str | None, varying: Sequence[str]) -> dict[str, Any]:
    """One line of the table, by heading. `entry` is what `Result.as_json` gives for the run."""
    key, noun = _PARTS[entry["kind"]]
    size = count(len(entry[key]), noun)
    params = [f"{key}={param(entry['params'][key])}" for key in varying if key in entry["params"]]
    rest = [f"and {len(params) - _MOST_PARAMS} more"] if len(params) > _MOST_PARAMS else []
    return {
        "name": entry["name"],
        "what": headline(entry),
        "status": status_of(entry),
        "size": size,
        "score": marked(entry["score"], entry["is_cut"]),
        **({cell(sort): entry["sort_value"]} if "sort_value" in entry else {}),
        "started": f"{datetime.fromtimestamp(entry['start_time']):%Y-%m-%d %H:%M}",
        "tags": ", ".join(entry["tags"]),
        "params": " ".join(params[:_MOST_PARAMS] + rest),
    }


def status_of(data: dict[str, Any]) -> str:
    """With how far it has come, if it is running."""
    if data["queue"] and not data["queue"]["running"]:
        return f"QUEUED ({cell(data['queue']['reason'])})"
    share = "" if data["progress"] is None else f" {int(100 * data['progress'])}%"
    left = "" if data["seconds_left"] is None else f", {duration(data['seconds_left'])} left"
    return f"{data['status']}{share}{left}"


def headline(data: dict[str, Any]) -> str:
    what = data["agent"] or {"import": "imported", "track": "tracked"}.get(data["origin"])
    return cell(" on ".join(short_name(str(part)) for part in (what, data["env"]) if part))


def _varying_params(entries: Sequence[dict[str, Any]]) -> dict[tuple[str, str], list[str]]:
    """Among the runs of each agent on each env. Between agents nearly everything differs."""
    alike: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for entry in entries:
        alike[entry["agent"], entry["env"]][entry["name"]] = entry["params"]
    return {
        what: [key for key in differing_params(own) if not key.startswith("tune.")]
        for what, own in alike.items()
    }


def _candidates(one: Found, keys: Sequence[str], tags: Sequence[str], home: Home) -> list[Found]:
    """Itself, or its cells or trials if they differ in a key; and its parts that have a tag."""
    found = one.parts(home) if any(map(one.varies, keys)) else [one]
    labels = Labels.read(one.folder) if tags else Labels()
    tagged = [
        path
        for path, part in labels.parts.items()
        if any(set(_forms(own)) & set(tags) for own in part.written_tags())
        and path not in labels.deleted_parts
        and all(other.folder != one.folder / path for other in found)
    ]
    return found + one.parts(home, tagged)


def _names(pattern: str | None, home: Home) -> list[str]:
    """With a slash, those of parts, as in `paper/*`."""
    top, _, part = (pattern or "").partition("/")
    names = home.matching(top, may_be_empty=True)
    if not part:
        return names
    parts = find_parts_of_any(names, part, home)
    return [one.folder.relative_to(home.path / "runs").as_posix() for one in parts]


def _read_all(names: Sequence[str], home: Home) -> Iterator[Found]:
    for name in names:
        try:
            top, _, part = name.partition("/")
            folder = home.folder(top) / part
            if is_started(folder) or Journal(folder).size():  # or it has not started
                yield Found(read_result(name, home).as_json(), folder)
        except Exception as error:  # whatever its files hold, one run hides no other
            logging.getLogger("rltrack").warning(
                "Warning: %s is left out: %s", name, explain(error)
            )


def _sorted(found: Sequence[Found], sort: str, everything: Sequence[Found]) -> list[dict[str, Any]]:
    direction, key = _split(sort)
    pairs = list(zip(found, _values(key, found, everything), strict=True))
    is_setting = key in _COLUMNS or any(key in one.entry["params"] for one in found)
    descends = direction == "max" if direction else key == "score" or not is_setting

    def order(pair: tuple[Found, Any]) -> tuple[int, Any]:
        one, value = pair
        if not isinstance(value, int | float):
            return 0, str(value)
        if sort == "score" and one.entry["kind"] == "study" and is_minimized(one.run):
            return -2, -value  # in other units than a return, and best when it is least
        return -1, value

    known = sorted((p for p in pairs if p[1] not in (_ABSENT, None)), key=order, reverse=descends)
    pairs = known + [(one, None) for one, value in pairs if value in (_ABSENT, None)]
    return [one.entry | ({} if key in _COLUMNS else {"sort_value": value}) for one, value in pairs]


def _split(sort: str) -> tuple[str, str]:
    direction, key = (sort[:3], sort[4:]) if sort.startswith(("min:", "max:")) else ("", sort)
    return direction, _ALIASES.get(key, key)


def _values(key: str, found: Sequence[Found], everything: Sequence[Found]) -> list[Any]:
    """A key that no run has is surely misspelt."""
    values = [one.value(key) for one in found]
    is_known = key in _COLUMNS or any(value is not _ABSENT for value in values)
    if everything and not is_known and all(one.value(key) is _ABSENT for one in everything):
        known = {*_COLUMNS, *Journal(everything[-1].folder).points()}
        known.update(key for one in everything for key in one.entry["params"])
        raise InputError(f"No run has a param or a metric {key!r}. {suggest(key, known)}".strip())
    return values


def _last_values(key: str, folders: Sequence[Path]) -> Iterator[float]:
    return (value for folder in folders if (value := Journal(folder).last(key)) is not None)


def _parse(text: str) -> tuple[str, str, Any]:
    if not (match := _CONDITION.fullmatch(text)):
        raise InputError(f"--where {text!r} should be like 'agent.lr<0.01' or 'buffer=uniform'.")
    key, comparison, wanted = match.groups()
    key, number, wanted = _ALIASES.get(key, key), parse_number(wanted), wanted.strip("'\"")
    if key == "start_time" or (number is None and comparison[0] in "<>"):
        if period := _period(wanted):
            return key, comparison, period
        if number is None:
            what = "a date" if key == "start_time" else "a number, or a date"
            raise InputError(
                f"--where {text!r} needs {what} such as 2026-03-14 or 2026-03-14T09:30 after "
                f"{comparison}."
            )
    return key, comparison, read_json_or_text(wanted) if number is None else number


def _period(text: str) -> _Period | None:
    """In local time, as the list shows it, unless it names a zone. None if it is no date."""
    if (days := _DAYS_AGO.get(text.lower())) is not None:
        text = str(date.today() - timedelta(days))
    if not (match := _DATE.fullmatch(text)):
        return None
    given = [int(part) for part in match.groups()[:6] if part]
    year, month, day, hour, minute, second = given + [0, 1, 1, 0, 0, 0][len(given) :]
    try:
        start = datetime(year, month, day, hour, minute, second)
        start = datetime.fromisoformat(start.isoformat() + (match[7] or ""))
        ends = {
            1: datetime(year + 1, 1, 1),
            2: datetime(year + month // 12, month % 12 + 1, 1),
            3: start + timedelta(days=1),
            5: start + timedelta(minutes=1),
            6: start + timedelta(seconds=1),
        }
        return _Period(start.timestamp(), ends[len(given)].timestamp())
    except (ValueError, OverflowError):
        return None


def _holds(value: Any, comparison: str, wanted: Any) -> bool:
    if isinstance(wanted, _Period):
        if isinstance(value, str) and (own := _period(value)):  # a param that is a date
            value = own.start
        if not isinstance(value, int | float):
            return False
        return _COMPARISONS[comparison]((value >= wanted.end) - (value < wanted.start), 0)
    if value is _ABSENT or (comparison[0] in "<>" and not isinstance(value, int | float)):
        return False
    if isinstance(value, str):
        value, wanted = value.casefold(), str(wanted).casefold()
    elif isinstance(value, list) and not isinstance(wanted, list):
        wanted = [wanted]
    return _COMPARISONS[comparison](value, wanted)


def _is_named(name: str | None, pattern: str) -> bool:
    """In any letter case, with or without its file, and `CartPole` for `CartPole-v1`."""
    short = short_name(str(name))
    forms = (str(name), short, re.sub(r"-v\d+$", "", short))
    return any(fnmatch(form.casefold(), pattern.casefold()) for form in forms)


def _forms(tag: str) -> tuple[str, str]:
    return tag, tag.partition("=")[0]


def _listed(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given
