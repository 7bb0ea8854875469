"""A variant of a run's env, and keeping with the run how its seeds scored there."""

import json
import logging
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from xxhash import xxh32_hexdigest

from rltrack.analysis.lookup import top_of
from rltrack.config.secrets import References
from rltrack.config.settings import Setting, dotted, merge
from rltrack.config.variables import map_leaves
from rltrack.core.episode import CUT
from rltrack.errors import InputError
from rltrack.media.files import drafting, write_text
from rltrack.storage.home import Home
from rltrack.storage.labels import counted
from rltrack.storage.record import RunRecord
from rltrack.tracking.backfill import backfill
from rltrack.tracking.writer import add_result

VARIANTS = "variants"
_KWARGS = ("env", "kwargs")
_LONGEST_NAME = 60


@dataclass(frozen=True, repr=False)
class Variant:
    kwargs: dict[str, Any]
    shown: dict[str, Any]
    """The same, without secrets."""

    @classmethod
    def of(cls, settings: Sequence[Setting]) -> Self:
        for setting in settings:
            if setting.path[:2] != _KWARGS or not setting.path[2:]:
                raise setting.error("only the env's arguments can change, as in env.kwargs.g=2.")
        values, written = (
            merge(settings, as_written=form)["env"]["kwargs"] for form in (False, True)
        )
        return cls(
            map_leaves(lambda _, one: _anchored(one), values),
            References().conceal(written, _KWARGS),
        )

    @property
    def name(self) -> str:
        """`g_2`, which MLflow takes in a metric's key, and any file system as a folder's name."""
        plain = "-".join(f"{key}_{value}" for key, value in sorted(dotted(self.shown).items()))
        name = re.sub(r"[^\w.-]+", "_", plain)[:_LONGEST_NAME].strip("._")
        return name if name == plain else f"{name}-{xxh32_hexdigest(plain.encode())}"


def record_variant(
    run: RunRecord, seeds: Sequence[RunRecord], data: Mapping[str, Any], home: Home
) -> bool:
    """Whether it could be. `data` is the evaluation's, and has an entry for each of `seeds`."""
    stem, top = f"{VARIANTS}/{data['variant']}/{data['checkpoint']}", top_of(run).info.name
    try:
        if not run.is_local:
            raise InputError("Its folder is in another home.")
        with home.hold(top, patience=0):
            for seed, own in zip(seeds, data["seeds"], strict=True):
                _log(seed.info.folder, stem, own | {"env_kwargs": data["env_kwargs"]}, own["video"])
                own["video"] = own["video"] and str(seed.info.folder / _video(stem, own["video"]))
            if run.info.kind != "seed" and len(seeds) == len(counted(run.seeds())):
                _log(run.folder, stem, {**data, "seeds": [one.seed for one in seeds]}, None)
    except (InputError, OSError) as error:
        logging.getLogger("rltrack").warning("Warning: this is not kept with the run. %s", error)
        return False
    backfill([top], home)
    return True


def _log(folder: Path, stem: str, result: Mapping[str, Any], video: str | None) -> None:
    files = [f"{stem}.json"]
    kept = {key: one for key, one in result.items() if key not in ("video", "plot")}
    write_text(folder / files[0], json.dumps(kept, indent=1, default=str))
    if video:
        files.append(_video(stem, video))
        with drafting(folder / files[1]) as draft:
            shutil.copyfile(video, draft)
    values = {"return": result["mean"], **result["metrics"]}
    if result[CUT]:
        values[CUT] = result[CUT]
    metrics = {f"{stem}_{key}": one for key, one in values.items()}
    add_result(RunRecord.read(folder), result["step"], metrics, files)


def _video(stem: str, source: str) -> str:
    return f"{stem}{Path(source).suffix.lower()}"


def _anchored(value: Any) -> Any:
    """A file that is named from here must still be found in the run's own working folder."""
    is_path = (
        isinstance(value, str) and any(mark in value for mark in "./") and os.access(value, os.F_OK)
    )
    return str(Path(value).absolute()) if is_path else value
