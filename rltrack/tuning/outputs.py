"""What a study logs: its trials' ranks, best.yaml, trials.csv, plots, a report and a model."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import pandas as pd

from rltrack.analysis.importance import Importance, importances, places
from rltrack.analysis.results import is_scored_by_training, score_of
from rltrack.analysis.study_report import study_markdown, study_page
from rltrack.analysis.study_tables import describe_nearest
from rltrack.analysis.trials import Row, rank, read_evaluations, trial_folder, trials_frame
from rltrack.config.constraints import Constraint
from rltrack.config.ranges import Interval
from rltrack.config.schema import RunConfig
from rltrack.config.yaml_io import dump_yaml
from rltrack.core.episode import cut_tag
from rltrack.core.tags import Tag
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION
from rltrack.log_formats.returns import WINDOW
from rltrack.media import study_figures
from rltrack.media.curves import metric_curve
from rltrack.media.figures import save_figure
from rltrack.media.files import write_text
from rltrack.policies.checkpoints import choose_checkpoint
from rltrack.policies.logged_model import log_model
from rltrack.storage.record import RunRecord, demos_returns, is_started
from rltrack.storage.summary import CutMark, Finalist, WinnerSummary
from rltrack.text import csv_text
from rltrack.tracking.artifacts import log_median_videos, log_plots, optional
from rltrack.tracking.writer import RunWriter, add_to_ended
from rltrack.tuning.context import StudyContext, has_cut_episodes
from rltrack.tuning.objectives import score_so_far
from rltrack.tuning.sampling import was_lost
from rltrack.tuning.winner import Winner

_RETURNS = ("final return", "best return", "mean return over training")
_STATES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
_UNTUNED = ("confirm-preset", "test-preset")


def log_outputs(
    study: StudyContext, optuna_study: optuna.Study, rows: Sequence[Row], winner: Winner
) -> None:
    writer, objectives = study.writer, study.definition.tune.objective
    summary: dict[str, Any] = {"winner": {}, "nearest": winner.summary, "representative": ""}
    if winner.folder:
        _mark_cut_scores(study, winner)
        summary = {"winner": winner.summary, "nearest": None, "representative": winner.folder}
    scaled = "scaled " if study.definition.n_envs > 1 else ""
    label = study.objective.label
    if label in _RETURNS[:2] and is_scored_by_training(writer.reader()):
        label = label.replace("return", "training return")
    summary["score_name"] = f"{scaled}{label}"
    if len(objectives) > 1:
        summary["pareto"] = [trial.number for trial in optuna_study.best_trials]
    writer.summarize(**summary)
    writer.artifact("trials.csv", csv_text(trials_frame(rows, objectives)))
    _log_ranks(study, rows)
    if winner.folder:
        _log_winner(study, rows, winner)
    else:
        # It may have had a winner before it was extended.
        (writer.folder / "best.yaml").unlink(missing_ok=True)
        writer.withdraw(k for k in writer.reader().metrics() if k.startswith(("score", "winner/")))
        writer.tags({Tag.WINNER: "none"})
        writer.note(describe_nearest(winner.summary))
    with optional(writer, "the study's plots"):
        shown = writer.folder / (winner.folder or trial_folder(0))
        log_search_plots(study, optuna_study, rows, writer.reader().summary.winner, shown)
    with optional(writer, "the study's report"):
        write_text(writer.folder / "report.html", study_page(writer.reader(), rows))
        writer.artifact("report.html")
    writer.tags({DESCRIPTION: study_markdown(writer.reader())})


def _seeds(child: Path) -> list[RunRecord]:
    return RunRecord.read(child).seeds() if is_started(child) else []


def _threshold(child: Path) -> float | None:
    seeds = _seeds(child)
    return seeds[0].summary.threshold if seeds else None


def _log_winner(study: StudyContext, rows: Sequence[Row], winner: Winner) -> None:
    writer, number = study.writer, winner.summary["number"]
    writer.artifact("best.yaml", dump_yaml(winner.config.as_data()))
    writer.tags({Tag.WINNER: "preset" if number is None else f"trial {number}"})
    _log_scores(writer, rows, winner.summary)

    representative = RunRecord.read(writer.folder / winner.folder)
    writer.tags({Tag.REPRESENTATIVE: representative.info.uid})
    seeds = representative.seeds()
    log_median_videos(writer, seeds)
    window = representative.info.params.get("stop.window", WINDOW)
    log_plots(writer, seeds, window, _threshold(representative.folder))
    if isinstance(winner.config, RunConfig):
        with optional(writer, "the winner's MLflow model"):
            log_model(writer, choose_checkpoint(writer.reader(), None))


def _mark_cut_scores(study: StudyContext, winner: Winner) -> None:
    marked, summary = winner.summary, study.writer.reader().summary
    _mark_cut(marked, study.folders(winner.folder))
    if marked["preset_value"] is not None and study.cut_mark("test-preset"):
        marked["preset_is_cut"] = True
    folders = zip(study.folders(winner.folder), study.folders("test-preset"), strict=True)
    for env, (own, untuned) in zip(marked.get("envs", []), folders, strict=False):
        _mark_cut(env, [own])
        if has_cut_episodes([untuned]):
            env["preset_is_cut"] = True
    leaders: Sequence[Finalist] = summary.race.get("leaders", [])
    for stage, configs in (("", leaders), ("confirm-", summary.finalists)):
        for one in configs:
            number = one["number"]
            folder = "confirm-preset" if number is None else stage + trial_folder(number)
            _mark_cut(one, study.folders(folder))
    study.writer.summarize(**summary.model_dump(include={"race", "finalists"}, exclude_unset=True))
    if marked.get("is_cut") or summary.winner.get("is_cut"):
        study.writer.tags(cut_tag("is_cut" in marked))


def _mark_cut(scored: CutMark, folders: Sequence[Path]) -> None:
    if has_cut_episodes(folders):
        scored["is_cut"] = True


def _log_scores(writer: RunWriter, rows: Sequence[Row], winner: WinnerSummary) -> None:
    study = writer.reader()
    figures = {f"winner/{key}": value for key, value in winner.items() if isinstance(value, float)}
    for one in winner.get("constraints", []):
        if one["test_value"] is not None:
            figures[f"winner/{Constraint.parse(one['constraint']).metric}"] = one["test_value"]
    if "envs" not in winner:
        figures |= {f"winner/{one['metric']}": one["value"] for one in winner.get("test_set", [])}
    earlier = study.metrics()
    if "winner/difference" in earlier and winner["number"] is None:
        figures["winner/difference"] = 0
    if (score := score_of(study)) is not None:
        figures["score"] = score
    # MLflow shows the value at the highest step, and an extension need not have added a trial.
    used = [series.index[-1] for key, series in earlier.items() if key in figures]
    writer.metrics(max(len(rows), max(used, default=0) + 1), figures)


def log_trial_state(study: Path, row: Row) -> None:
    if row["state"] in _STATES:
        _log_state(
            study / trial_folder(row["number"]), _STATES[row["state"]], objective=row["value"]
        )


def _log_ranks(study: StudyContext, rows: Sequence[Row]) -> None:
    """The winner is first, then those that it was chosen over, then the rest by their objective."""
    folder, summary = study.writer.folder, study.writer.reader().summary
    complete = rank(rows, minimize=study.objective.minimize)
    values = {trial_folder(row["number"]): row["value"] for row in complete}
    as_trial = (row["number"] for row in complete if not study.definition.tuned(row["params"]))
    as_child = (name for name in _UNTUNED if is_started(folder / name))
    untuned = next(map(trial_folder, as_trial), None) or next(as_child, None)

    sign = 1 if study.objective.minimize else -1
    finalists = sorted(
        summary.finalists, key=lambda one: (one.get("violation", 0), sign * one["score"])
    )
    leaders: Sequence[Finalist] = summary.race.get("leaders", finalists)
    numbers = [(summary.nearest or summary.winner)["number"], *(one["number"] for one in leaders)]
    names = (untuned if number is None else trial_folder(number) for number in numbers)
    order = list(dict.fromkeys([*filter(None, names), *values]))
    for place, name in enumerate(order, 1):
        state = "winner" if place == 1 and summary.winner else "complete"
        _log_state(folder / name, state, objective=values.get(name), rank=place)
    for name in _UNTUNED:  # it may have won before the study was extended
        is_behind = name not in order and is_started(folder / name)
        if is_behind and RunRecord.read(folder / name).summary.rank is not None:
            _log_state(folder / name, "complete", rank=len(order) + 1)
    for row in rows:
        if row["state"] != "COMPLETE":
            log_trial_state(folder, row)
    study.writer.summarize(first_in_rank=order[0])


def _log_state(folder: Path, state: str, **figures: float | None) -> None:
    """Facts that it has already are not logged again."""
    if not is_started(folder):
        return
    run, facts = RunRecord.read(folder), {"state": state, **figures}
    if run.has_ended and not facts.items() <= run.summary.model_dump(exclude_unset=True).items():
        new = {k: v for k, v in figures.items() if v is not None and v != getattr(run.summary, k)}
        add_to_ended(run, new, {Tag.STATE: state}, facts)


def log_search_plots(
    study: StudyContext,
    optuna_study: optuna.Study,
    rows: Sequence[Row],
    winner: WinnerSummary,
    shown: Path,
) -> None:
    """The level lines are those of the child `shown`."""
    definition, reader = study.definition, study.writer.reader()
    space, label = definition.space, reader.summary.score_name
    axis = label.capitalize() if " " in label or label.isalpha() else label  # not a metric's key
    table = trials_frame(rows, definition.tune.objective)
    trials = table[["number", "state", *(key for key in space if key in table)]]
    evaluations = {row["number"]: read_evaluations(reader, row["number"]) for row in rows}
    curves = {n: metric_curve(f"Trial {n}", [own]) for n, own in evaluations.items() if len(own)}
    source = "Training" if is_scored_by_training(reader) else "Evaluation"
    progress = study_figures.progress_measures(trials, curves, source)
    title = f"{axis} of complete trials" if progress else axis
    # On an axis of their own, the few that finish would seem far apart, however close.
    is_return = definition.n_envs == 1 and study.objective.label in _RETURNS
    beside = progress[-1].values.dropna().tolist() if progress and is_return else []
    title += " (lowest wins)" if study.objective.minimize else ""
    objective = study_figures.Measure(title, axis, table["value"], beside=beside)
    # The untuned config wins without a number, even if it was a trial.
    alike = (row["number"] for row in rows if row["params"] == winner.get("params"))
    number = next(alike, None) if winner.get("number") is None else winner["number"]
    if study.constraints:
        is_infeasible = [row.get("feasible") is False for row in rows]
        trials = trials.assign(state=trials["state"].mask(is_infeasible, "INFEASIBLE"))

    intervals = {key: one for key, one in space.items() if isinstance(one, Interval)}
    by_parameter = partial(
        study_figures.draw_parameters,
        trials,
        log_scaled=[key for key, one in intervals.items() if one.is_log],
        near_one=[key for key, one in intervals.items() if one.is_near_one],
        winner=number,
    )
    # A trial that was lost with its worker, or never evaluated, says nothing of its values.
    lost = [one.number for one in optuna_study.get_trials(deepcopy=False) if was_lost(one)]
    is_blank = (table["state"] == "PRUNED") & ~table["number"].isin(
        [n for n, curve in curves.items() if curve.x[-1]]
    )
    informative = table[~(table["number"].isin(lost) | is_blank)]
    found = _importances(study, informative, evaluations)
    study.writer.summarize(importances={key: one._asdict() for key, one in found.items()})
    figures = {
        "history": study_figures.draw_history(
            trials, objective, progress, maximize=not study.objective.minimize, winner=number
        ),
        "parameters": by_parameter(progress or [objective]),
        **({"parameters_complete": by_parameter([objective])} if progress else {}),
        "importances": study_figures.draw_importances(found, len(informative)),
        "trials": study_figures.draw_trial_curves(
            list(curves.values()),
            f"Trial {number}",
            _threshold(shown),
            " on ".join(filter(None, ("Trials", definition.env_names[0]))),
            f"{source} return",
            demos_returns(_seeds(shown)),
        ),
    }
    if study.constraints:
        bounds = [(one.metric, one.bound, "<" in one.relation) for one in study.constraints.each]
        figures["constraints"] = study_figures.draw_constraints(
            trials, objective._replace(beside=()), table, bounds, number
        )
    for name, figure in figures.items():
        save_figure(figure, study.writer.folder / f"plots/{name}.png")
        study.writer.artifact(f"plots/{name}.png")


def _importances(
    study: StudyContext, trials: pd.DataFrame, evaluations: Mapping[int, pd.Series]
) -> dict[str, Importance]:
    objective = study.objective
    sign = -1 if objective.minimize else 1

    def as_pruners_see(scores: pd.Series) -> list[float]:
        points = list(scores.items())
        ends = [end for end, (step, _) in enumerate(points, 1) if step]
        return [sign * score_so_far(points[:end], objective) for end in ends]

    curves = [
        [] if state == "FAIL" else as_pruners_see(evaluations[number])
        for number, state in zip(trials["number"], trials["state"], strict=True)
    ]
    params = trials[[key for key in study.definition.space if key in trials]]
    return importances(params, places(list(sign * trials["value"].astype(float)), curves))
