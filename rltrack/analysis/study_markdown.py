"""What MLflow's page of a study says: its winner, with score and params, and where to see more."""

from collections.abc import Mapping
from typing import Any

from rltrack.analysis.trials import name_score, name_winner
from rltrack.media.text import CUT_NOTE, cell, count, markdown, marked, param, span
from rltrack.store.reader import RunReader

_LINKS = {
    "report.html": "The report",
    "videos/best.mp4": "The winner on video",
    "videos/best.gif": "The winner on video",
    "best.yaml": "Its whole config",
    "trials.csv": "All trials",
}


def study_markdown(study: RunReader) -> str:
    """Links begin with `./`, and name its artifacts."""
    links = [f"[{text}](./{name})" for name, text in _LINKS.items() if study.file(name)]
    winner = study.summary["winner"]
    params = [f"{key} = {param(value)}" for key, value in winner["params"].items()]
    paragraphs = [  # MLflow folds away all but the first few lines
        _verdict(winner, markdown(name_score(study.summary))),
        *([CUT_NOTE] if winner.get("is_cut") or winner.get("preset_is_cut") else []),
        " · ".join(links),
        f"The winner has {markdown(', '.join(params))}.",
        markdown(study.info.description),
    ]
    return "\n\n".join(paragraphs)


def _verdict(winner: Mapping[str, Any], measure: str) -> str:
    text, is_cut = f"**The winner is {name_winner(winner)}", winner.get("is_cut")
    if not winner["test_seeds"]:
        return (
            f"{text}, with {marked(winner['search_value'], is_cut)}** ({measure}) in the search. "
            "That score chose it, and flatters it: it was not confirmed on fresh seeds."
        )
    seeds = count(len(winner["test_seeds"]), "fresh seed")
    if winner["test_value"] is None:
        return f"{text}, but it has no score**: its test on {seeds} has failed."
    bounds = f"; 95% interval {span(winner['test_interval'])}" if winner["test_interval"] else ""
    text += f", with {marked(winner['test_value'], is_cut)}** on {seeds} ({measure}{bounds})."
    if winner["difference"] is None:
        return text
    untuned = marked(winner["preset_value"], winner.get("preset_is_cut"))
    text += f" The untuned config has {untuned}."
    if interval := winner["difference_interval"]:
        doubt = ", which may be luck" if interval[0] <= 0 <= interval[1] else ""
        text += (
            f" They differ by {cell(winner['difference'])} (95% interval {span(interval)}){doubt}."
        )
    return text
