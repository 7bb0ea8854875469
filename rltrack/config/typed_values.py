"""Encoding values that JSON has no type for, such as tuples and paths, as tagged plain data.

The tuple `(1, 2)` is stored as `[python@tuple, 1, 2]`, and the key `17` as `python@17`. So an env's
arguments keep their types in every file and pipe, and references inside them are still found.
"""

import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, EnumType
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from rltrack.core.objects import FROM_PYTHON


def _datetime(text: str, zone: str | None = None) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


def _member(kind: Any, name: str | int) -> Any:
    if not isinstance(kind, EnumType):
        raise TypeError(f"{kind!r} is not an Enum")
    return kind[name] if isinstance(name, str) else kind(name)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "deque": deque,
    "range": range,
    "OrderedDict": OrderedDict,
    "Counter": Counter,
    "defaultdict": defaultdict,
    "Path": Path,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": _datetime,
    "Timestamp": lambda text, zone=None: import_module("pandas").Timestamp(text, tz=zone),
    "timedelta": timedelta,
    "bytes": bytes.fromhex,
    "complex": complex,
    "Decimal": Decimal,
    "Fraction": Fraction,
    "Enum": _member,
}


def _parts(value: Any) -> tuple[str, Iterable[Any]] | None:
    """Its builder's name and arguments. A subclass may hold more than these, so it has none."""
    kind = type(value)
    if isinstance(value, Enum):  # flags that are combined have no name of their own
        return "Enum", [kind, value.name if value.name in kind.__members__ else value.value]
    if kind is type(Path()):
        return "Path", [str(value)]
    parts: Iterable[Any]
    if kind in (tuple, set, frozenset):
        parts = value
    elif kind in (date, time, datetime, getattr(sys.modules.get("pandas"), "Timestamp", None)):
        zone = getattr(getattr(value, "tzinfo", None), "key", None)
        parts = [value.isoformat(), zone] if zone and kind is not time else [value.isoformat()]
    elif kind in (complex, Decimal, Fraction):
        parts = [str(value)]
    elif kind in (OrderedDict, Counter):
        parts = [dict(value)]
    elif kind is defaultdict:
        parts = [value.default_factory, dict(value)]
    elif kind is deque:
        parts = [list(value), value.maxlen]
    elif kind is range:
        parts = [value.start, value.stop, value.step]
    elif kind is timedelta:
        parts = [value.days, value.seconds, value.microseconds]
    elif kind is bytes:
        parts = [value.hex()]
    else:
        return None
    return kind.__name__, parts


def encode(value: Any, refer: Callable[[Any], Any]) -> Any:
    """Encode a value as plain data. `refer` returns a reference for any other object."""
    if type(value) in (str, int, float, bool, type(None)):
        return value
    if type(value) is list:
        return [encode(one, refer) for one in value]
    if type(value) is dict:
        is_mixed = any(type(key) is not str for key in value)
        return {
            _encode_key(key, refer) if is_mixed else key: encode(one, refer)
            for key, one in value.items()
        }
    if not (found := _parts(value)):
        return refer(value)
    parts = [encode(one, refer) for one in found[1]]
    if isinstance(value, set | frozenset):  # whose order differs from process to process
        parts.sort(key=repr)
    return [FROM_PYTHON + found[0], *parts]


def _encode_key(key: Any, refer: Callable[[Any], Any]) -> str:
    """Among other types, the text "1" is marked too, or it would be taken for the number."""
    if isinstance(key, str) and not isinstance(key, Enum) and not _is_marked(FROM_PYTHON + key):
        return str(key)
    return FROM_PYTHON + json.dumps(encode(key, refer), ensure_ascii=False)


def decode(data: Any, find: Callable[[Any], Any]) -> Any:
    """Reverse `encode`. `find` returns the object behind a reference."""
    if isinstance(data, dict):
        return {
            decode(key_data(key), find) if _is_marked(key) else key: decode(one, find)
            for key, one in data.items()
        }
    if not isinstance(data, list):
        return find(data)
    items = [decode(one, find) for one in data]
    return _BUILDERS[name](*items[1:]) if (name := _builder_of(data)) else items


def readable(data: Any) -> Any:
    """Drop the type tags, for showing and comparing: a tuple becomes a list, and a path text."""
    if isinstance(data, dict):
        return {readable_key(key): readable(one) for key, one in data.items()}
    if not isinstance(data, list):
        return data
    name, items = _builder_of(data), [readable(one) for one in data]
    if name in ("tuple", "set", "frozenset"):
        return items[1:]
    if name in ("Enum", "defaultdict"):
        return items[-1]
    return items[1] if name and len(items) == 2 else items


def readable_key(key: Any) -> Any:
    if not _is_marked(key):
        return key
    shown = readable(key_data(key))
    return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def key_data(key: str) -> Any:
    """What a marked key stands for, still encoded."""
    return json.loads(key.removeprefix(FROM_PYTHON)) if _is_marked(key) else key


def key_among(keys: Mapping[str, Any], key: str) -> str:
    """Find the key that is meant. In `fees.17=5`, 17 could be a number or text."""
    if key in keys:
        return key
    if _is_marked(key):
        return plain if (plain := readable_key(key)) in keys else key
    if not _is_marked(next(iter(keys), None)):
        return key
    new = FROM_PYTHON + key if _is_marked(FROM_PYTHON + key) else key
    return next((one for one in keys if readable_key(one) == key), new)


def _builder_of(items: list[Any]) -> str | None:
    is_marked = items and isinstance(items[0], str) and items[0].startswith(FROM_PYTHON)
    name = items[0].removeprefix(FROM_PYTHON) if is_marked else None
    return name if name in _BUILDERS else None


def _is_marked(key: Any) -> bool:
    if isinstance(key, str) and key.startswith(FROM_PYTHON):
        with suppress(ValueError):
            json.loads(key.removeprefix(FROM_PYTHON))
            return True
    return False
