"""More seeds or more steps for a run or a sweep, so that only what is new is trained.

Seeds that have started are split into jobs of their own, as `execution/seeds.py` runs them.
"""

import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rltrack.config.command import Config
from rltrack.config.schema import RunConfig, parse_seeds
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.execution.run_job import RunJob
from rltrack.experiments.origin import horizon_when_extended
from rltrack.integrations.mlflow.models import MODEL
from rltrack.storage.files import read_json, write_json
from rltrack.storage.journal import Event, Journal
from rltrack.storage.manifest import Manifest, StoredCell
from rltrack.storage.record import CODE, EPISODES, RECORD, RunRecord
from rltrack.tracking.writer import amend_record

_KEPT_BY_BOTH = ("config.yaml", "run.log")


@dataclass(frozen=True)
class Extension:
    jobs: Sequence[RunJob]
    """As they were before it."""
    fields: dict[str, Any]
    """Those of the manifest that change."""

    @classmethod
    def check(
        cls, name: str, manifest: Manifest, jobs: Sequence[RunJob], seeds: Any, steps: int | None
    ) -> Self:
        """Both are new totals, or None. Raises InputError if they cannot be had."""
        fields: dict[str, Any] = {}
        if steps is not None and any(job.total_steps != steps for job in jobs):
            _check_steps(name, manifest, jobs, steps)
            fields["total_steps"] = steps
        totals = [_all_seeds(name, job.config.seeds, seeds) for job in jobs]
        if totals != [job.config.seeds for job in jobs]:
            _check_not_forked(name, jobs[0].folder)
            jobs[0].user_code()  # what cannot reach a worker is refused now
            if manifest.kind == "sweep":
                pairs = zip(manifest.cells, totals, strict=True)
                fields["cells"] = [one.model_copy(update=_with_seeds(one, n)) for one, n in pairs]
            else:
                fields |= _with_seeds(manifest, totals[0])
        return cls(jobs, fields)

    def make_room(self) -> None:
        """Before the manifest changes. Wherever a kill stops this, the work can go on."""
        for job in self.jobs if self.fields.keys() - {"total_steps"} else ():
            if (run := RunRecord.find(job.folder)) and run.info.kind == "seed":
                _make_parent(run)
            job.model_copy(update={"kind": "group"}).split()


def stretched(config: Config, total_steps: int | None) -> Config:
    if not (isinstance(config, RunConfig) and total_steps and total_steps > config.steps):
        return config
    horizon = horizon_when_extended(config.horizon, total_steps)
    return config.model_copy(update={"steps": total_steps, "horizon": horizon})


def _check_steps(name: str, manifest: Manifest, jobs: Sequence[RunJob], steps: int) -> None:
    if not isinstance(jobs[0].config, RunConfig):
        raise InputError(
            f"{name!r} ran a script, so rltrack has no state to go on from. It takes more --seeds, "
            "or can be started afresh with more --steps and another --name."
        )
    if steps < (total := max(job.total_steps for job in jobs)):
        raise InputError(f"--steps is the new total, and {name!r} is already set to {total:,}.")
    if any("steps" in cell.varied for cell in manifest.cells):
        raise InputError(f"{name!r} varies steps, so one total would make its cells alike.")


def _check_not_forked(name: str, folder: Path) -> None:
    """A new seed would lack the source's training, and still count in the means."""
    if (run := RunRecord.find(folder)) and (source := run.info.tags.get(Tag.FORKED_FROM)):
        raise InputError(
            f"{name!r} is a fork of {source!r}, so a new seed has no state to go on from. Add the "
            f"seeds to {source!r}, and fork that again."
        )


def _all_seeds(name: str, present: list[int], given: Any) -> list[int]:
    try:
        total = present if given is None else parse_seeds(given)
    except ValueError as error:
        raise InputError(f"--seeds {error}, not {given!r:.60}.") from None
    if set(present) - set(total):
        raise InputError(
            f"--seeds is the new total, and {name!r} already has {_as_flag(present)}. To add to "
            f"those, name them too, as in --seeds {_as_flag([*present, *total, max(present) + 1])}."
        )
    return list(dict.fromkeys([*present, *total]))


def _with_seeds(stored: Manifest | StoredCell, seeds: list[int]) -> dict[str, Any]:
    pinned = {key: value for key, value in stored.pinned.items() if key != "seeds"}
    return {"config": stored.config | {"seeds": seeds}, "pinned": pinned}


def _make_parent(run: RunRecord) -> None:
    """A lone seed moves into a folder of its own. Its record stays, with its id and its labels."""
    folder, child = run.folder, run.folder / f"seed-{run.seed}"
    shutil.rmtree(child, ignore_errors=True)
    child.mkdir()
    events = [_as_in_a_group(event) for event, _ in Journal(folder).read()]
    Journal(child).append(*filter(None, events))
    names = {Path(one["name"]).parts[0] for one in filter(None, events) if "name" in one}
    names |= {EPISODES, "checkpoints", "artifacts", *_KEPT_BY_BOTH}  # a kill leaves them unlogged
    files = [path for name in names if (path := folder / name).exists()]
    for path in files:
        (shutil.copytree if path.is_dir() else shutil.copy2)(path, child / path.name)

    record = read_json(folder / RECORD)
    info, summary = record["info"], record["summary"]
    own = {"uid": uuid.uuid4().hex, "name": f"{run.info.name} seed {run.seed}"}
    tags = {key: one for key, one in info["tags"].items() if key != Tag.COPIED_FROM}
    write_json(child / RECORD, record | {"info": info | own | {"tags": tags}, "place": str(child)})

    tags = {key: one for key, one in info["tags"].items() if key != Tag.SEED}
    kept = {key: summary[key] for key in ("ended_at", "model_uuid", "sources") if key in summary}
    amend_record(folder, info=info | {"kind": "group", "tags": tags}, summary=kept)
    for path in files:
        if path.name not in _KEPT_BY_BOTH:
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def _as_in_a_group(event: Event) -> Event | None:
    """Without what the user has been told already, and what belongs to the whole run."""
    if event["event"] == "metrics":
        own = {key: one for key, one in event["values"].items() if key != "score"}
        return event | {"values": own} if own else None
    is_of_whole = event.get("name", "").partition("/")[0] in (CODE, MODEL)
    return None if is_of_whole or event["event"] in ("message", "torn") else event


def _as_flag(seeds: Sequence[int]) -> str:
    known = set(seeds)
    firsts = sorted(seed for seed in known if seed - 1 not in known)
    lasts = sorted(seed for seed in known if seed + 1 not in known)
    return ",".join(f"{a}-{b}" if b > a else str(a) for a, b in zip(firsts, lasts, strict=True))
