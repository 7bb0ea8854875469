"""Writing one run's record: what it is, its journal, and how it ended."""

import json
import math
import shutil
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from rltrack.core.logger import Kind, Status
from rltrack.core.objects import origin_tags
from rltrack.core.tags import Tag
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION
from rltrack.media.files import drafting
from rltrack.redaction import redact
from rltrack.storage.files import read_json, write_atomically, write_json
from rltrack.storage.journal import Event, Journal, Points
from rltrack.storage.lock import confirm
from rltrack.storage.record import RECORD, RunRecord, is_started
from rltrack.storage.summary import Summary
from rltrack.tracking.media import as_histogram, as_png, check_name

_CLOCK = "time/"  # these differ from one start to the next
_EVENTS_PER_WRITE = 10_000
_LOG = "run.log"
_TOTALS = ("steps", "seeds", "horizon", "tune.trials", "tune.budget")  # an extension changes them


class RunWriter:
    """Everything goes to the run's folder first. Shippers feed the loggers from there."""

    def __init__(self, folder: Path, *, reopens: bool = True) -> None:
        """Of the record in `folder`. Unless it is reopened, a kill leaves its status as it is."""
        self.folder = folder
        self._journal = Journal(folder)
        self._journal.end_torn_line()
        self._last_steps = self._read_last_steps()
        self._media_steps: dict[tuple[str, str], int] | None = None
        self._warnings: set[str] = set()
        self._repeat: _RepeatCheck | None = None
        if reopens:
            attempts = read_json(folder / RECORD).get("attempts", 0) + 1
            amend_record(folder, status="RUNNING", error=None, attempts=attempts)
            self._journal.append({"event": "start"})

    @classmethod
    def open(
        cls,
        folder: Path,
        *,
        name: str,
        kind: Kind,
        experiment: str,
        description: str,
        params: Mapping[str, Any],
        tags: Mapping[str, str],
    ) -> Self:
        """Create the record, unless an earlier attempt at this run already has."""
        if not is_started(folder):
            info = {
                "uid": uuid.uuid4().hex,
                "name": name,
                "kind": kind,
                "experiment": experiment,
                "description": redact(description),
                "start_time": time.time(),
                "params": dict(params),
                "tags": origin_tags(params) | dict(tags),
            }
            data = {"info": info, "status": "RUNNING", "error": None, "summary": {}}
            write_json(folder / RECORD, data | {"place": str(folder)})
            return cls(folder)
        info = read_json(folder / RECORD)["info"]
        if info["params"].get("seeds") != params.get("seeds"):  # its description counts them
            Journal(folder).end_torn_line()
            texts = info["description"], redact(description)  # MLflow replaces only what it knows
            Journal(folder).append(*({"event": "tags", "tags": {DESCRIPTION: t}} for t in texts))
            amend_record(folder, info=info | {"description": redact(description)})
        amend_totals(folder, params)
        return cls(folder)

    def reader(self) -> RunRecord:
        return RunRecord.read(self.folder)

    def resume_from(self, step: int) -> None:
        """Earlier points past this checkpoint stand only as long as the new ones repeat them."""
        if self._last_steps and self.reader().summary.journal_cut:
            self._retract(dict.fromkeys(self._last_steps, step + 1))  # loggers may hold lost ones
        self._repeat = _RepeatCheck(self._journal.points(), step)
        if later := [event for event in self._journal.media() if event["step"] > step]:
            for name in filter(None, (event.get("name") for event in later)):
                (self.folder / name).unlink(missing_ok=True)
            self._journal.append({"event": "retract_media", "step": step + 1})
            self._media_steps = None

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        """A resumed run repeats the steps since its checkpoint; their points are not doubled."""
        finite = {key: float(value) for key, value in values.items() if math.isfinite(value)}
        self.points(step, finite)

    def points(self, step: int, values: Mapping[str, float]) -> None:
        """As `metrics`, but it keeps what is not finite."""
        if self._repeat and (mismatches := self._repeat.mismatches(step, values)):
            self._retract(self._repeat.unconfirmed() | mismatches)
        self.history([(step, values)])

    def history(self, rows: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        """Many steps' points in few writes. Of a key's points at one step, the first stands."""
        events: list[Event] = []
        now = round(time.time(), 3)
        for step, values in rows:
            if new := {k: one for k, one in values.items() if step > self._last_steps.get(k, -1)}:
                self._last_steps |= dict.fromkeys(new, step)
                events.append({"event": "metrics", "step": int(step), "time": now, "values": new})
        for first in range(0, len(events), _EVENTS_PER_WRITE):
            self._journal.append(*events[first : first + _EVENTS_PER_WRITE])

    def withdraw(self, keys: Iterable[str]) -> None:
        """Delete every point of these metrics, which no longer hold."""
        if steps := dict.fromkeys(keys, 0):
            self._journal.append({"event": "retract", "steps": steps})
            self._last_steps = self._read_last_steps()

    def image(self, step: int, name: str, array: ArrayLike) -> None:
        check_name(name)
        content, is_faithful = as_png(name, array)
        if not is_faithful:
            self.warn_once(f"the image {name} is clipped to 0 to 1, or 0 to 255 for integers.")
        if event := self._new_media("picture", name, step):
            file = f"images/{name}/{step}.png"
            write_atomically(self.folder / file, content, durable=False)
            self._journal.append(event | {"name": file})

    def histogram(self, step: int, name: str, values: ArrayLike) -> None:
        check_name(name)
        spread, is_whole = as_histogram(name, values)
        if not is_whole:
            problem = "leaves out values that are not finite" if spread else "has no finite value"
            self.warn_once(f"the histogram {name} {problem}.")
        if spread and (event := self._new_media("histogram", name, step)):
            self._journal.append(event | {"spread": spread})

    def copy_artifact(self, path: Path, name: str) -> None:
        """Under `artifacts/`, where it can replace none of the run's own files."""
        check_name(name)
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path} to keep as {name!r}.")
        with drafting(self.folder / "artifacts" / name) as draft:
            shutil.copyfile(path, draft)
        self.artifact(f"artifacts/{name}")

    def tags(self, tags: Mapping[str, str]) -> None:
        self._journal.append({"event": "tags", "tags": dict(tags)})

    def artifact(self, name: str, text: str | None = None) -> None:
        """Log the file `name` in the run's folder, writing `text` to it first if that is given."""
        if text is not None:
            write_atomically(self.folder / name, text.encode())
        self._journal.append({"event": "artifact", "name": name})

    def note(self, text: str) -> None:
        """Add to run.log."""
        confirm(self.folder)
        with (self.folder / _LOG).open("a", encoding="utf-8") as log:
            log.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {redact(text)}\n")

    def say(self, text: str) -> None:
        """Add to run.log, and tell the user."""
        self.note(text)
        self._journal.append({"event": "message", "text": redact(text)})

    def summarize(self, **facts: Any) -> None:
        """Keep results where they can be read without going through the journal."""
        amend_summary(self.folder, **facts)

    def finish(self, status: Status, error: str | None = None, at: float | None = None) -> None:
        """`at` is when it ended, if that was not just now."""
        error = redact(error) if error else None
        if self._repeat and (unconfirmed := self._repeat.unconfirmed()):
            self._retract(unconfirmed)
        self.note(f"{status}: {error}" if error else status)
        self._tag_summary()
        self.artifact(_LOG)
        self._journal.append(_finish_event(status, error, at or time.time()))
        amend_record(self.folder, status=status, error=error)

    def _tag_summary(self) -> None:
        """So that a seed which is read from MLflow is plotted and compared as from its folder."""
        record = read_json(self.folder / RECORD)
        if record["info"]["kind"] == "seed":
            facts = {key: one for key, one in record["summary"].items() if key != "evaluations"}
            self.tags({Tag.SUMMARY: redact(json.dumps(facts))})

    def _new_media(self, kind: str, key: str, step: int) -> Event | None:
        """The beginning of its event. None if it is a repeat: as with metrics, the first stands."""
        if self._media_steps is None:
            self._media_steps = {(e["event"], e["key"]): e["step"] for e in self._journal.media()}
        if step <= self._media_steps.get((kind, key), -1):
            return None
        self._media_steps[kind, key] = step
        return {"event": kind, "key": key, "step": int(step), "time": round(time.time(), 3)}

    def warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.say(f"Warning: {text}")

    def _retract(self, steps: Mapping[str, int]) -> None:
        self.note(f"The earlier attempt's points from step {min(steps.values())} on are dropped.")
        self._journal.append({"event": "retract", "steps": steps})
        self._last_steps, self._repeat = self._read_last_steps(), None

    def _read_last_steps(self) -> dict[str, int]:
        return {key: max(curve) for key, curve in self._journal.points().items()}


class Writers:
    """Of a group of seeds, or of one seed alone."""

    def __init__(self, parent: RunWriter | None, seeds: Sequence[RunWriter]) -> None:
        self.parent, self.seeds = parent, seeds
        self.top = parent or seeds[0]

    def __iter__(self) -> Iterator[RunWriter]:
        """The parent comes last, so that it ends after its seeds."""
        yield from self.seeds
        if self.parent:
            yield self.parent

    def say(self, text: str) -> None:
        """Tell the user once, and add to every run.log."""
        for writer in self:
            (writer.say if writer is self.top else writer.note)(text)

    def tags(self, tags: Mapping[str, str]) -> None:
        for writer in self:
            writer.tags(tags)

    def summarize(self, **facts: Any) -> None:
        for writer in self:
            writer.summarize(**facts)


class _RepeatCheck:
    """Compares a resumed run's points with those logged before, which stand if they are equal.

    Comparing also catches what no check at the start can, such as an env with a random reward.
    """

    def __init__(self, points: Points, checkpoint_step: int) -> None:
        self._checkpoint_step = checkpoint_step
        self._expected = {
            key: deque(point for point in curve.items() if point[0] >= checkpoint_step)
            for key, curve in points.items()
        }
        self._reached: dict[str, int] = {}

    def mismatches(self, step: int, values: Mapping[str, float]) -> dict[str, int]:
        """For each of `values` that differs, the first step of its key that no longer holds."""
        found = {}
        for key, value in values.items():
            expected = self._expected.get(key)
            if expected and expected[0][0] == self._checkpoint_step < step:
                expected.popleft()  # it was logged before the checkpoint was taken
            if not expected or step <= self._reached.get(key, -1):
                continue
            if step == expected[0][0] and (value == expected[0][1] or key.startswith(_CLOCK)):
                self._reached[key] = expected.popleft()[0]
            else:
                found[key] = expected[0][0]
        return found

    def unconfirmed(self) -> dict[str, int]:
        """For each key, its first step past the checkpoint that has not been repeated."""
        return {
            key: min(steps)
            for key, expected in self._expected.items()
            if (steps := [step for step, _ in expected if step > self._checkpoint_step])
        }


def amend_record(folder: Path, **changes: Any) -> None:
    write_json(folder / RECORD, read_json(folder / RECORD) | changes)


def amend_totals(folder: Path, params: Mapping[str, Any]) -> None:
    info = read_json(folder / RECORD)["info"]
    info["params"] |= {key: params[key] for key in _TOTALS if key in params}
    amend_record(folder, info=info)


def amend_summary(folder: Path, **facts: Any) -> None:
    """`facts` are fields of Summary."""
    if unknown := facts.keys() - Summary.model_fields.keys():
        raise TypeError(f"Summary has no field {min(unknown)!r}.")
    amend_record(folder, summary=read_json(folder / RECORD)["summary"] | facts)


def add_to_ended(
    run: RunRecord, metrics: Mapping[str, float], tags: Mapping[str, str], facts: Mapping[str, Any]
) -> None:
    """Log what became known after the run's end. Its status and its duration stay."""
    journal = Journal(run.folder)
    ended_at = journal.last_time()
    if metrics:
        # A changed value gets the next step, since a server cannot replace a point.
        points = journal.points()
        step = max(max(points.get(key, ()), default=-1) for key in metrics) + 1
        journal.append({"event": "metrics", "step": step, "time": time.time(), "values": metrics})
    journal.append({"event": "tags", "tags": tags})
    journal.append(_finish_event(run.status, run.error, ended_at))
    amend_summary(run.folder, **facts)


def add_result(
    run: RunRecord, step: int, metrics: Mapping[str, float], files: Iterable[str]
) -> None:
    """Log a later measurement of a run that is not running, in place of any earlier one."""
    journal = Journal(run.folder)
    points = journal.points()
    fresh = {key: one for key, one in metrics.items() if points.get(key) != {step: one}}
    events: list[Event] = []
    if outdated := fresh.keys() & points.keys():
        events.append({"event": "retract", "steps": dict.fromkeys(sorted(outdated), 0)})
    ended_at = journal.last_time()
    if fresh:
        events.append({"event": "metrics", "step": step, "time": ended_at, "values": fresh})
    events += [{"event": "artifact", "name": name} for name in files]
    if run.has_ended:  # a logger takes the run up again, so it must end it again
        events.append(_finish_event(run.status, run.error, ended_at))
    journal.end_torn_line()
    journal.append(*events)


def close_abandoned(run: RunRecord, status: Status, reason: str) -> None:
    """End the records, at and under `run`, whose process died before it could."""
    for child in run.children():
        close_abandoned(child, status, reason)
    if not run.has_ended:
        last_event_time = max(Journal(one.folder).last_time() for one in run.family())
        RunWriter(run.folder).finish(status, reason, last_event_time or run.info.start_time)


def _finish_event(status: Status, error: str | None, at: float) -> Event:
    return {"event": "finish", "status": status, "error": error, "time": round(at, 3)}
