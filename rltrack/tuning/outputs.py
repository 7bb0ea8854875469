"""The artifacts of a study: best.yaml, trials.csv, plots, a report, and the winner as a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna

from rltrack.analysis.run_score import score_of
from rltrack.analysis.study_markdown import study_markdown
from rltrack.analysis.study_report import study_page
from rltrack.analysis.trials import Row, trial_folder, trials_frame
from rltrack.config.yaml_io import dump_yaml
from rltrack.media.files import write_text
from rltrack.media.text import csv_text
from rltrack.plugin.episode import cut_tag
from rltrack.policies.checkpoints import choose_checkpoint
from rltrack.policies.mlflow_model import log_model
from rltrack.store.mlflow_description import DESCRIPTION
from rltrack.store.mlflow_run import REPRESENTATIVE
from rltrack.store.reader import RunReader
from rltrack.tracking.plots import log_plots, optional
from rltrack.tracking.videos import log_median_videos
from rltrack.tracking.writer import RunWriter
from rltrack.tuning.confirmation import Verdict
from rltrack.tuning.plots import log_search_plots
from rltrack.tuning.study import Study, mark_of_cut
from rltrack.tuning.trial_facts import log_ranks


def log_outputs(
    study: Study, backend: optuna.Study, rows: Sequence[dict[str, Any]], verdict: Verdict
) -> None:
    writer, objectives = study.writer, study.definition.tune.objective
    _mark_cut_scores(study, verdict)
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
        log_search_plots(study, backend, rows, verdict.winner, threshold)
    with optional(writer, "the study's report"):
        write_text(writer.folder / "report.html", study_page(writer.reader(), rows))
        writer.artifact("report.html")
    with optional(writer, "the winner's MLflow model"):
        log_model(writer, choose_checkpoint(representative, "best"))
    writer.tags({DESCRIPTION: study_markdown(writer.reader())})


def _mark_cut_scores(study: Study, verdict: Verdict) -> None:
    winner, summary = verdict.winner, study.writer.reader().summary
    winner |= study.cut_mark(verdict.folder)
    if winner["preset_value"] is not None:
        winner |= study.cut_mark("test-preset", "preset_is_cut")
    folders = zip(study.folders(verdict.folder), study.folders("test-preset"), strict=True)
    for env, (own, untuned) in zip(winner.get("envs", ()), folders, strict=False):
        env |= mark_of_cut([own]) | mark_of_cut([untuned], "preset_is_cut")
    leaders = (summary.get("race") or {}).get("leaders", ())
    for stage, configs in (("", leaders), ("confirm-", summary.get("finalists") or ())):
        for one in configs:
            is_untuned = one["number"] is None
            folder = "confirm-preset" if is_untuned else stage + trial_folder(one["number"])
            one |= study.cut_mark(folder)
    study.writer.summarize(**{key: summary[key] for key in ("race", "finalists") if key in summary})
    if winner.get("is_cut") or (summary.get("winner") or {}).get("is_cut"):
        study.writer.tags(cut_tag("is_cut" in winner))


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
