"""The artifacts of a study: best.yaml, trials.csv, plots, a report, and the winner as a model."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
import pandas as pd

from rltrack.analysis.run_score import score_of
from rltrack.analysis.study_markdown import study_markdown
from rltrack.analysis.study_report import study_page
from rltrack.analysis.trials import Row, trial_folder, trials_frame
from rltrack.config.ranges import Interval
from rltrack.config.yaml_io import dump_yaml
from rltrack.media import study_figures
from rltrack.media.curves import Curve, metric_curve
from rltrack.media.figures import save_figure
from rltrack.media.files import write_text
from rltrack.media.text import csv_text
from rltrack.policies.checkpoints import choose_checkpoint
from rltrack.policies.mlflow_model import log_model
from rltrack.store.mlflow_description import DESCRIPTION
from rltrack.store.mlflow_run import REPRESENTATIVE
from rltrack.store.reader import RECORD, RunReader
from rltrack.tracking.plots import log_plots, optional
from rltrack.tracking.videos import log_median_videos
from rltrack.tracking.writer import RunWriter
from rltrack.tuning.confirmation import Verdict
from rltrack.tuning.study import Study
from rltrack.tuning.trial_facts import log_ranks


def log_outputs(
    study: Study, backend: optuna.Study, rows: Sequence[dict[str, Any]], verdict: Verdict
) -> None:
    writer, objectives = study.writer, study.definition.tune.objective
    summary: dict[str, Any] = {"winner": verdict.winner, "representative": verdict.folder}
    scaled = "scaled " if study.definition.n_envs > 1 else ""
    summary["score_name"] = f"{scaled}{study.objective.label}"
    if len(objectives) > 1:
        summary["pareto"] = [trial.number for trial in backend.best_trials]
    writer.summarize(**summary)
    writer.artifact("best.yaml", dump_yaml(verdict.config.as_data()))
    trials = trials_frame(rows, objectives)
    writer.artifact("trials.csv", csv_text(trials))

    number = verdict.winner["number"]
    writer.tags({"rltrack.winner": "preset" if number is None else f"trial {number}"})
    log_ranks(study, rows)
    _log_scores(writer, rows, verdict.winner)

    representative = RunReader.read(writer.folder / verdict.folder)
    writer.tags({REPRESENTATIVE: representative.info.uid})
    seeds = representative.seeds()
    log_median_videos(writer, seeds)
    threshold = seeds[0].summary.get("threshold") if seeds else None
    log_plots(writer, seeds, study.definition.base.stop.window, threshold)
    with optional(writer, "the study's plots"):
        _log_plots(study, backend, trials, f"Trial {number}", threshold)
    with optional(writer, "the study's report"):
        write_text(writer.folder / "report.html", study_page(writer.reader(), rows))
        writer.artifact("report.html")
    with optional(writer, "the winner's MLflow model"):
        log_model(writer, choose_checkpoint(representative, "best"))
    writer.tags({DESCRIPTION: study_markdown(writer.reader())})


def _log_scores(writer: RunWriter, rows: Sequence[Row], winner: Mapping[str, Any]) -> None:
    study = writer.reader()
    figures = {f"winner/{key}": value for key, value in winner.items() if isinstance(value, float)}
    earlier = study.metrics()
    if "winner/difference" in earlier and winner["number"] is None:
        figures["winner/difference"] = 0
    if (score := score_of(study)) is not None:
        figures["score"] = score
    # MLflow shows the value at the highest step, and an extension need not have added a trial.
    used = [series.index[-1] for key, series in earlier.items() if key in figures]
    writer.metrics(max(len(rows), max(used, default=0) + 1), figures)


def _log_plots(
    study: Study, backend: optuna.Study, trials: pd.DataFrame, winner: str, threshold: float | None
) -> None:
    space, label = study.definition.space, study.objective.label
    axis = label.capitalize() if " " in label or label.isalpha() else label  # not a metric's key
    trials = trials[["number", "state", "value", *(key for key in space if key in trials)]]
    intervals = {key: one for key, one in space.items() if isinstance(one, Interval)}
    log_scaled = [key for key, one in intervals.items() if one.is_log]
    near_one = [key for key, one in intervals.items() if one.is_near_one]
    figures = {
        "history": study_figures.draw_history(trials, axis, not study.objective.minimize),
        "parameters": study_figures.draw_parameters(trials, axis, log_scaled, near_one),
        "importances": study_figures.draw_importances(_importances(backend)),
        "trials": study_figures.draw_trial_curves(_curves(study, trials), winner, threshold),
    }
    for name, figure in figures.items():
        save_figure(figure, study.writer.folder / f"plots/{name}.png")
        study.writer.artifact(f"plots/{name}.png")


def _curves(study: Study, trials: pd.DataFrame) -> list[Curve]:
    folders = {n: study.writer.folder / trial_folder(n) for n in trials["number"]}
    metrics = {n: RunReader.read(f).metrics() for n, f in folders.items() if (f / RECORD).exists()}
    return [
        metric_curve(f"Trial {number}", [own["eval/return_mean"]])
        for number, own in metrics.items()
        if "eval/return_mean" in own
    ]


def _importances(backend: optuna.Study) -> dict[str, float]:
    complete = backend.get_trials(False, [optuna.trial.TrialState.COMPLETE])
    if len({trial.values[0] for trial in complete}) < 2:
        return {}  # nothing has made a difference
    evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
    with warnings.catch_warnings(action="ignore"):
        return optuna.importance.get_param_importances(
            backend, evaluator=evaluator, target=lambda trial: trial.values[0]
        )
