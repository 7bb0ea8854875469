"""The results of a run or a study, read from its folder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeAlias

from rltrack.analysis.lookup import find_parts
from rltrack.analysis.progress import Progress
from rltrack.analysis.trials import (
    Row,
    cell_folder,
    read_cells,
    read_trials,
    trial_folder,
    trials_frame,
)
from rltrack.core.episode import TEST_SET
from rltrack.core.logger import Status
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.integrations.mlflow.models import MODEL
from rltrack.integrations.mlflow.reader import run_id_of
from rltrack.integrations.mlflow.store import read_link
from rltrack.media.files import Media
from rltrack.storage.home import Home
from rltrack.storage.labels import counted, labels_of
from rltrack.storage.record import RunRecord, child_folders, returns_file
from rltrack.storage.summary import WinnerSummary

if TYPE_CHECKING:
    import pandas as pd

    from rltrack.analysis.api import Plot


def score_of(run: RunRecord, seeds: Iterable[RunRecord] | None = None) -> float | None:
    """A run's mean `final_return`, or a study's held-out value. `seeds` spares reading them again.

    A study that was not confirmed has its winner's value in the search, and a run that rltrack did
    not train has its last rolling return.
    """
    if run.info.kind == "study":
        winner = run.summary.winner
        return winner.get("test_value") if winner.get("test_seeds") else winner.get("search_value")
    if run.info.kind == "sweep" or "env.id" not in run.info.params:  # its seeds are not alike
        return None
    summaries = [seed.summary for seed in counted(run.seeds() if seeds is None else seeds)]
    scores = [
        one.rolling_return if one.final_return is None else one.final_return for one in summaries
    ]
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None


def is_cut(run: RunRecord, seeds: Iterable[RunRecord] | None = None) -> bool:
    """Whether that score comes from any episode that was cut before the env ended it."""
    if run.info.kind == "study":
        return run.summary.winner.get("is_cut", False)
    return any(
        seed.summary.cut_episodes for seed in counted(run.seeds() if seeds is None else seeds)
    )


def is_scored_by_training(run: RunRecord) -> bool:
    """Whether its scores come from a script's or an import's training episodes, and not a test."""
    if run.summary.returns_kind or "command" not in run.info.params:
        return run.summary.is_scored_by_training
    return any(map(is_scored_by_training, run.children()))


_SEED_FACTS = (
    "final_return",
    "best_return",
    "cut_episodes",
    "best_cut_episodes",
    "success_rate",
    "rolling_return",
    "returns_tag",
    "returns_kind",
    "engine",
    "device",
    "episodes",
    "updates",
    "seconds",
    "solved",
)


@dataclass(frozen=True, repr=False)
class _Result:
    _run: RunRecord
    _is_alive: bool

    @property
    def name(self) -> str:
        """As commands take it."""
        info = self._run.info
        return info.folder.relative_to(info.home / "runs").as_posix() if info.parent else info.name

    @property
    def folder(self) -> Path:
        return self._run.folder

    @property
    def status(self) -> Status:
        return self._status_of(self._run)

    @property
    def run_id(self) -> str | None:
        """In MLflow; None until it has arrived there."""
        return run_id_of(self._run)

    @property
    def score(self) -> float | None:
        """A run's mean `final_return`, or a study's held-out value."""
        return score_of(self._run)

    @property
    def logged_model_uri(self) -> str | None:
        """Its best policy, as MLflow's Models tab lists it; None until that has arrived."""
        model_id = self._model_link().get("model_id")
        return model_id and f"models:/{model_id}"

    def episodes(self) -> "pd.DataFrame":
        """Return a data frame of the training episodes of every seed, or of a study's winner."""
        import pandas as pd

        frames = [seed.episodes().assign(seed=seed.seed) for seed in self._seeds()]
        return pd.concat(frames or [pd.DataFrame()], ignore_index=True)

    def metrics(self) -> "pd.DataFrame":
        """Return a data frame of all logged metrics: `seed`, `key`, `step`, `value` and `time`.

        The time is in seconds of training, like the `t` of `episodes`.
        """
        import pandas as pd

        from rltrack.analysis.wall_time import seconds_of_points

        points = []
        for seed in self._seeds():
            metrics = seed.metrics()
            has_returns = seed.file(returns_file(seed.summary.returns_kind))
            episodes = seed.returns() if has_returns else pd.DataFrame(columns=["step", "t"])
            times = seconds_of_points(seed, episodes, metrics)
            points += [
                (seed.seed, key, step, value, time)
                for key, series in metrics.items()
                for (step, value), time in zip(series.items(), times[key], strict=True)
            ]
        return pd.DataFrame(points, columns=["seed", "key", "step", "value", "time"])

    def plot(self, **options: Any) -> "Plot":
        """Return its learning curve as a `Plot`.

        Args:
            **options: Those of `rltrack.plot`.
        """
        from rltrack.analysis.api import plot

        return plot(self.name, home=self._run.info.home, **options)

    def video(self, checkpoint: str = "best", seed: int | None = None) -> Media:
        """Return a logged video, which plays inline in a notebook, or the plot in its place.

        Args:
            checkpoint: "best" or "final".
            seed: The seed whose video to take. The default is the first.
        """
        names = [f"videos/{checkpoint}.{suffix}" for suffix in ("mp4", "gif", "png")]
        names.append("videos/latest.mp4")
        for run in self._seeds():
            if seed in (None, run.seed) and (paths := list(filter(None, map(run.file, names)))):
                return Media.read(run.info.name, paths[0])
        raise InputError(f"{self.name!r} has no such video. `rltrack.evaluate` can film one.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}: {self.status}>"

    def _seeds(self) -> list[RunRecord]:
        """Those that count. One that is asked for by name is given even if it is deleted."""
        return [self._run] if self._run.info.kind == "seed" else counted(self._run.seeds())

    def _model_link(self) -> Mapping[str, str]:
        """Empty unless MLflow has the present model, and not merely an earlier one."""
        if not (self.folder / MODEL).exists() or not self.run_id or self._run.summary.nearest:
            return {}
        link, uuid = (
            read_link(self.folder, self._run.info.home),
            self._run.summary.model_uuid,
        )
        return link if uuid in (None, link.get("model_uuid")) else {}

    def _status_of(self, run: RunRecord) -> Status:
        return "KILLED" if not run.has_ended and not self._is_alive else run.status

    def _header(self) -> dict[str, Any]:
        params, labels = self._run.info.params, labels_of(self._run.info)
        return {
            "name": self.name,
            "kind": kind if (kind := self._run.info.kind) in ("study", "sweep") else "run",
            "status": self.status,
            "origin": self._run.info.tags.get(Tag.ORIGIN, "train"),
            "agent": params.get("agent.name"),
            "env": params.get("env.id"),
            "start_time": self._run.info.start_time,
            "run_id": self.run_id,
            "logged_model_uri": self.logged_model_uri,
            "error": self._run.error,
            "is_scored_by_training": is_scored_by_training(self._run),
            "params": dict(params),
            "tags": labels.written_tags(),
            "note": labels.note,
            **self._progress(),
        }

    def _progress(self) -> dict[str, Any]:
        if self.status != "RUNNING":
            return dict.fromkeys(("progress", "steps_per_second", "seconds_left", "queue"))
        holder = Home(self._run.info.home).holder(self.name.partition("/")[0])
        return Progress(self._run, holder).as_json()


class RunResult(_Result):
    """A run and all its seeds, as `train` and `get` return it.

    Attributes:
        name: The name that commands take.
        folder: Its folder.
        status: "RUNNING", "FINISHED", "FAILED" or "KILLED".
        score: The final policy's test return, averaged over the seeds.
        run_id: Its id in MLflow, or None if it has not been logged there.
        logged_model_uri: The URI of its best policy in MLflow, or None.
        runs: A data frame with a row for each seed.

    Example:
        run = rltrack.get("first")
        print(run.score, run.runs, run.episodes(), run.metrics())
        run.plot(output="first.png")
        run.video("final")
    """

    @property
    def runs(self) -> "pd.DataFrame":
        """A row for each seed."""
        import pandas as pd

        return pd.DataFrame(self.as_json()["runs"])

    def as_json(self) -> dict[str, Any]:
        header, every = self._header(), self._run.seeds()
        seeds = every if self._run.info.kind == "seed" else counted(every)
        header["deleted_seeds"] = [seed.seed for seed in every if seed not in seeds]
        runs = [
            {
                "seed": seed.seed,
                "run_id": header["run_id"] if seed is self._run else run_id_of(seed),
                "status": self._status_of(seed),
                "steps": seed.summary.steps,
                **{name: getattr(seed.summary, name) for name in _SEED_FACTS},
                **{f"{TEST_SET}{name}": value for name, value in seed.summary.test_set.items()},
                "error": seed.error,
            }
            for seed in seeds
        ]
        score = {"score": score_of(self._run, seeds), "is_cut": is_cut(self._run, seeds)}
        return header | score | {"runs": runs}


class StudyResult(_Result):
    """A study, as `tune` and `get` return it.

    It also has the methods of a `RunResult`, and its attributes except `runs`.

    Attributes:
        score: The winner's score on the test seeds.
        trials: A data frame with a row for each trial, and a column for each parameter.
        winner: A dict with `number`, `params`, `test_value`, `test_interval` and more. It is None
            until the study has finished, and if no config has met the constraints.
        model_uri: The winner's policy, for `mlflow.pyfunc.load_model`.

    Example:
        study = rltrack.get("lr")
        print(study.winner["params"], study.score, study.trials)
    """

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial, with a column for each parameter."""
        return trials_frame(self._rows(), self._run.info.params["tune.objective"])

    @property
    def winner(self) -> WinnerSummary | None:
        """None until the study has finished, and if no config is feasible."""
        return self._run.summary.winner or None

    @property
    def model_uri(self) -> str | None:
        """The winner, for `mlflow.pyfunc.load_model`."""
        link = self._model_link()
        return f"runs:/{link['run_id']}/{link.get('model_path', MODEL)}" if link else None

    def as_json(self) -> dict[str, Any]:
        trials = [{**row, "run_ids": self._run_ids(row["number"])} for row in self._rows()]
        objective = self._run.info.params["tune.objective"]
        result = self._header() | {"objective": objective, "trials": trials, "winner": self.winner}
        result |= {"score": self.score, "is_cut": is_cut(self._run), "model_uri": self.model_uri}
        summary = self._run.summary
        result |= {"race": summary.race or None, "amendments": summary.amendments}
        result["constraints"] = self._run.info.params.get("tune.constraints", [])
        result["nearest"] = summary.nearest
        result["importances"] = summary.importances
        result["ablation"] = summary.current_ablation
        if front := self._run.summary.pareto:
            result["pareto"] = [trial for trial in trials if trial["number"] in front]
        return result

    def _rows(self) -> list[Row]:
        rows = read_trials(self._run)
        for row in rows:
            row.setdefault("feasible", True if row["state"] == "COMPLETE" else None)
        # The trials of a study that has stopped are waiting for a resume.
        is_idle = self.status != "RUNNING"
        return [
            r | {"state": "WAITING"} if is_idle and r["state"] == "RUNNING" else r for r in rows
        ]

    def _run_ids(self, number: int) -> list[str | None]:
        home, seeds = self._run.info.home, child_folders(self.folder / trial_folder(number))
        return [None if self._run.is_copy else read_link(s, home).get("run_id") for s in seeds]


class SweepResult(_Result):
    """A sweep, as `sweep` and `get` return it.

    It also has the methods of a `RunResult`, and its attributes except `runs`.

    Attributes:
        cells: A data frame with a row for each cell, and a column for each varied key.

    Example:
        print(rltrack.get("grid").cells[["agent.lr", "score"]])
    """

    @property
    def cells(self) -> "pd.DataFrame":
        """A row for each cell, with a column for each varied key."""
        import pandas as pd

        return pd.DataFrame([row | row["params"] for row in self._cells()]).drop(columns="params")

    def as_json(self) -> dict[str, Any]:
        return self._header() | {"score": None, "is_cut": False, "cells": self._cells()}

    def _cells(self) -> list[dict[str, Any]]:
        started = {run.folder.name: run for run in self._run.children()}
        waiting = {
            "status": "WAITING",
            "score": None,
            "is_cut": False,
            "run_id": None,
            "error": None,
        }

        def facts(run: RunRecord) -> dict[str, Any]:
            state = {"status": self._status_of(run), "score": score_of(run), "is_cut": is_cut(run)}
            return state | {"run_id": run_id_of(run), "error": run.error}

        deleted = started.keys() - {run.folder.name for run in counted(started.values())}
        return [
            cell | (facts(run) if (run := started.get(cell_folder(number))) else waiting)
            for number, cell in enumerate(read_cells(self._run))
            if cell_folder(number) not in deleted
        ]


Result: TypeAlias = RunResult | StudyResult | SweepResult


def read_result(name: str, home: Home) -> Result:
    """Of a run, a study or a sweep; or of a part of one, such as `sweep/cell-3`."""
    top, _, part = name.partition("/")
    if not (part and home.has(top)):
        top, part = name, ""

    def read() -> RunRecord:
        return find_parts(top, part, home)[0] if part else RunRecord.named(home, top)

    run = read()
    is_alive = not run.has_ended and home.is_held(top)
    if not run.has_ended and not is_alive:
        run = read()  # it may have ended meanwhile
    if run.info.kind == "sweep":
        return SweepResult(run, is_alive)
    return (StudyResult if run.info.kind == "study" else RunResult)(run, is_alive)
