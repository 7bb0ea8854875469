import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rltrack import Logger, Options, Point, option


class JsonLines(Logger):
    """Writes a run as lines of JSON, for jq or pandas. After a crash, the last ones may repeat."""

    class Config(Options):
        folder: str | None = option(None, "One folder for all runs; null is each run's own")

    config: Config

    @classmethod
    def destination(cls, config: Config, home: Path) -> str:
        return config.folder or ""

    def start(self) -> None:
        run, shared = self.run, self.config.folder
        self.path = (
            Path(shared).expanduser() / f"{run.uid}.jsonl" if shared else run.folder / "log.jsonl"
        )
        self.path.parent.mkdir(parents=True, exist_ok=True)
        parent = run.parent.uid if run.parent else None
        about = {"kind": run.kind, "parent": parent, "params": dict(run.params)}
        self._write("start", [about | {"tags": dict(run.tags)}])

    def metrics(self, points: Sequence[Point]) -> None:
        self._write("metric", (point._asdict() for point in points))

    def retract(self, steps: Mapping[str, int]) -> None:
        self._write("retract", [{"steps": dict(steps)}])

    def tags(self, tags: Mapping[str, str]) -> None:
        self._write("tags", [{"tags": dict(tags)}])

    def artifact(self, path: Path, name: str) -> None:
        self._write("artifact", [{"name": name, "path": str(path)}])

    def finish(self, status: str, error: str | None) -> None:
        self._write("finish", [{"status": status, "error": error}])

    def _write(self, event: str, rows: Iterable[dict[str, Any]]) -> None:
        common = {"event": event, "run": self.run.name}
        with self.path.open("a", encoding="utf-8") as file:
            file.write("".join(f"{json.dumps(common | row)}\n" for row in rows))
