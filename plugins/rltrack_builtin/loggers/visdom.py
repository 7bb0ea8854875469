import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from rltrack import Logger, Options, Point, RunInfo, option

_TIMEOUT_SECONDS = 10


class VisdomLogger(Logger):
    """Draws each metric on a Visdom server, in an environment for each run."""

    class Config(Options):
        url: str = option(
            "http://127.0.0.1:8097",
            "The server's http or https address, without a login",
            pattern=r"^https?://[^\s@]+$",
        )

    @classmethod
    def destination(cls, config: Any, home: Path) -> str:
        return config.url

    def start(self) -> None:
        self.environment = _environment(self.run)
        self.curves: dict[str, dict[int, float | None]] = defaultdict(dict)
        if self.environment not in json.loads(self._post("env_state")):
            return
        for window in json.loads(self._post("win_data", win=None)).values():
            if window["id"] == self._window(window["title"]):
                (line,) = window["content"]["data"]
                self.curves[window["title"]] = dict(zip(line["x"], line["y"], strict=True))

    def metrics(self, points: Sequence[Point]) -> None:
        """Curves are replaced whole, because a repeated append would double their points."""
        for point in points:
            # JSON has no NaN. Null leaves a gap in the line.
            self.curves[point.key][point.step] = point.value if math.isfinite(point.value) else None
        self._publish(dict.fromkeys(point.key for point in points))

    def retract(self, steps: Mapping[str, int]) -> None:
        keys = [key for key in steps if key in self.curves]
        for key in keys:
            self.curves[key] = {s: value for s, value in self.curves[key].items() if s < steps[key]}
        self._publish(keys)

    def _publish(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._draw(key)
        self._post("save", data=[self.environment])  # or the server forgets when it stops

    def _draw(self, key: str) -> None:
        steps = sorted(self.curves[key])
        values = [self.curves[key][step] for step in steps]
        mode = "lines" if len(steps) > 1 else "markers"
        line = {"type": "scatter", "mode": mode, "name": self.run.name, "x": steps, "y": values}
        layout = {"title": key, "showlegend": False}
        self._post("events", win=self._window(key), data=[line], layout=layout, opts={"title": key})

    def _window(self, key: str) -> str:
        """Runs from several home folders may have one name, and so share an environment."""
        return f"{self.run.uid} {key}"

    def _post(self, endpoint: str, **message: Any) -> bytes:
        body = json.dumps({"eid": self.environment, **message}).encode()
        request = Request(f"{self.config.url.rstrip('/')}/{endpoint}", body)
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return response.read()


def _environment(run: RunInfo) -> str:
    """Such as `first_seed-0`. Visdom groups environments by what precedes the underscore."""
    return f"{_environment(run.parent)}_{run.folder.name}" if run.parent else run.folder.name
