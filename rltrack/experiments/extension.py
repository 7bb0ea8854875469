"""More seeds or more steps for a run or a sweep, so that only what is new is trained.

Seeds that have started are split into jobs of their own, as `execution/seeds.py` runs them.
"""

import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rltrack.config.command import CommandConfig, Config
from rltrack.config.schema import parse_seeds
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.execution.run_job import RunJob
from rltrack.integrations.mlflow.models import MODEL
from rltrack.storage.files import read_json, write_json
from rltrack.storage.journal import Event, Journal
from rltrack.storage.record import CODE, EPISODES, RECORD, RunRecord
from rltrack.tracking.writer import amend_record

_KEPT_BY_BOTH = ("config.yaml", "run.log")


def with_seeds(config: Config, seeds: Any, name: str) -> Config:
    """`seeds` are all that it should have, or None for no change."""
    if seeds is None:
        return config
    try:
        total = parse_seeds(seeds)
    except ValueError as error:
        raise InputError(f"--seeds {error}, not {seeds!r:.60}.") from None
    if set(config.seeds) - set(total):
        raise InputError(
            f"--seeds is the new total, and {name!r} already has {_as_flag(config.seeds)}. To add "
            f"to those, use --seeds {_as_flag([*config.seeds, *total])}."
        )
    return config.model_copy(update={"seeds": [*dict.fromkeys([*config.seeds, *total])]})


def check_steps(config: Config, total: int | None, steps: int | None, name: str) -> None:
    """`total` is what it is set to now."""
    if steps in (None, total):
        return
    if isinstance(config, CommandConfig):
        raise InputError(
            f"{name!r} runs a script, which has no state that rltrack could extend. Start it "
            "again with another --name and more --steps."
        )
    if steps and total and steps < total:
        raise InputError(f"--steps is the new total, and {name!r} is already set to {total:,}.")


def make_room_for_seeds(job: RunJob) -> None:
    """`job` is as it was before. Wherever a kill stops this, it leaves a run that can go on."""
    if (run := RunRecord.find(job.folder)) and run.info.kind == "seed":
        _make_parent(run)
    job.model_copy(update={"kind": "group"}).split()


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
    kept = {key: summary[key] for key in ("ended_at", "model_uuid") if key in summary}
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
