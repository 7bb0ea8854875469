"""The plots of a study's search."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import optuna
import pandas as pd

from rltrack.analysis.importance import Importance, importances, places
from rltrack.analysis.trials import Row, name_score, read_evaluations, trials_frame
from rltrack.config.ranges import Interval
from rltrack.media import study_figures
from rltrack.media.curves import metric_curve
from rltrack.media.figures import save_figure
from rltrack.tuning.lessons import was_lost
from rltrack.tuning.objectives import score_so_far
from rltrack.tuning.study import Study

_RETURNS = ("final return", "best return", "mean return over training")


def log_search_plots(
    study: Study,
    backend: optuna.Study,
    rows: Sequence[Row],
    winner: Mapping[str, Any],
    threshold: float | None,
) -> None:
    definition, reader = study.definition, study.writer.reader()
    space, label = definition.space, name_score(reader.summary)
    axis = label.capitalize() if " " in label or label.isalpha() else label  # not a metric's key
    table = trials_frame(rows, definition.tune.objective)
    trials = table[["number", "state", *(key for key in space if key in table)]]
    evaluations = {row["number"]: read_evaluations(reader, row["number"]) for row in rows}
    curves = {n: metric_curve(f"Trial {n}", [own]) for n, own in evaluations.items() if len(own)}
    progress = study_figures.progress_measures(trials, curves)
    title = f"{axis} of complete trials" if progress else axis
    # On an axis of their own, the few that finish would seem far apart, however close.
    beside = progress[-1].values.dropna().tolist() if progress and label in _RETURNS else []
    title += " (lowest wins)" if study.objective.minimize else ""
    objective = study_figures.Measure(title, axis, table["value"], beside=beside)
    # The untuned config wins without a number, even if it was a trial.
    alike = (row["number"] for row in rows if row["params"] == winner["params"])
    number = next(alike, None) if winner["number"] is None else winner["number"]

    intervals = {key: one for key, one in space.items() if isinstance(one, Interval)}
    by_parameter = partial(
        study_figures.draw_parameters,
        trials,
        log_scaled=[key for key, one in intervals.items() if one.is_log],
        near_one=[key for key, one in intervals.items() if one.is_near_one],
        winner=number,
    )
    # A trial that was lost with its worker, or never evaluated, says nothing of its values.
    lost = [one.number for one in backend.get_trials(deepcopy=False) if was_lost(one)]
    is_blank = (table["state"] == "PRUNED") & ~table["number"].isin(
        [n for n, curve in curves.items() if curve.x[-1]]
    )
    telling = table[~(table["number"].isin(lost) | is_blank)]
    found = _importances(study, telling, evaluations)
    study.writer.summarize(importances={key: one._asdict() for key, one in found.items()})
    figures = {
        "history": study_figures.draw_history(
            trials, objective, progress, maximize=not study.objective.minimize, winner=number
        ),
        "parameters": by_parameter(progress or [objective]),
        **({"parameters_complete": by_parameter([objective])} if progress else {}),
        "importances": study_figures.draw_importances(found, len(telling)),
        "trials": study_figures.draw_trial_curves(
            list(curves.values()),
            f"Trial {number}",
            threshold,
            f"Trials on {definition.env_names[0]}",
        ),
    }
    for name, figure in figures.items():
        save_figure(figure, study.writer.folder / f"plots/{name}.png")
        study.writer.artifact(f"plots/{name}.png")


def _importances(
    study: Study, trials: pd.DataFrame, evaluations: Mapping[int, pd.Series]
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
