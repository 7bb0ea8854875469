"""Lists of seeds and lengths of time, as people type them."""

import re
from typing import Any

MAX_SEEDS = 1000
_MAX_SEED = 2**31 - 1
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(min|[smhd]|$)\s*")


def parse_seeds(value: Any) -> list[int]:
    """`3`, `0-4`, `1,5,9`, or a list of those."""
    text = ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
    seeds: list[int] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"\s*(\d{1,12})\s*(?:[-–]\s*(\d{1,12})\s*)?", part)):
            raise ValueError("should be like 3, 0-4 or 1,5,9")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise ValueError(f"should rise, as {last}-{first} does")
        if last > _MAX_SEED or len(seeds) + last - first >= MAX_SEEDS:
            raise ValueError(f"should be at most {MAX_SEEDS} seeds, none above {_MAX_SEED}")
        seeds += range(first, last + 1)
    if len(set(seeds)) < len(seeds):
        raise ValueError("should name each seed once")
    return seeds


def parse_duration(value: Any) -> float | None:
    """Seconds, from `90`, `90s`, `30m`, `2h` or `1h30m`."""
    if value is None:
        return None
    text = str(value).strip().lower()
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    if _DURATION_PART.sub("", text) or not seconds:
        raise ValueError("should be a length of time, like 90s, 30m or 2h")
    return seconds
