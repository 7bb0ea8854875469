"""A comparison as tables of text, the same in the terminal and in a report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rltrack.analysis.comparison import Comparison
from rltrack.analysis.scores import STAND_IN, meaning_of
from rltrack.media.text import cell, count, param, span


class Table(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


def env_tables(comparison: Comparison, env: str) -> list[Table]:
    """The scores come first."""
    groups = [group for group in comparison.data["groups"] if group["env"] == env]
    pairs = [pair for pair in comparison.data["pairs"] if pair["env"] == env]
    names = [group["name"] for group in groups]
    has_rates = any(group["success_rate"] is not None for group in groups)
    rates = {"success rate": "success_rate"} if has_rates else {}
    scores = Table(
        f"Scores on {env}",
        ["source", *_ESTIMATES, *rates, "solved", "steps to solve", "time"],
        [[*_estimates(g), *(cell(g[key]) for key in rates.values()), *_effort(g)] for g in groups],
        f"{explain_scores(groups)} Intervals: Student's t for the mean; "
        f"Yuen's t joined with an expanded bootstrap for the IQM. {_explain_solving(groups)}"
        "Time is the mean of a seed.",
    )
    chances = Table(
        "Probability of improvement",
        [*_CHANCES, "mean a - b", "95% interval"],
        [[*_chances(p), cell(p["difference"]), span(p["difference_interval"])] for p in pairs],
        "The chance that a seed of a scores above a seed of b. Intervals: Newcombe's score "
        "interval for the chance; Welch's t for the difference.",
    )
    params = Table(
        "Params that differ",
        ["param", *names],
        [
            [cell(key), *(param(values[name]) if name in values else "-" for name in names)]
            for key, values in comparison.data["params"][env].items()
        ],
    )
    return [table for table in (scores, chances, params) if table.rows]


def explain_scores(groups: Sequence[dict[str, Any]]) -> str:
    measures = {g["env"]: meaning_of(g["score"]) for g in groups if not g["is_stand_in"]}
    by_env = [f"{meaning} on {env}" for env, meaning in measures.items()]
    meanings = set(measures.values())
    text = f"A seed's score is {'; '.join(by_env if len(meanings) > 1 else meanings)}."
    if any(group["is_stand_in"] for group in groups):
        text += f" {STAND_IN} has no test episodes, so its score is {meaning_of('train')}."
    return text


def _explain_solving(groups: Sequence[dict[str, Any]]) -> str:
    if all(group["threshold"] is None for group in groups):
        return ""
    return (
        "A seed has solved the env once its rolling return in training reaches the threshold. That "
        "includes exploration and lags behind, so a policy may pass the threshold in tests first. "
        "Steps to solve are the median of the seeds that did. "
    )


def overall_tables(comparison: Comparison) -> list[Table]:
    if not (overall := comparison.data["overall"]):
        return []
    scales = overall["normalization"]
    scores = Table(
        f"Normalized scores over {count(len(scales), 'env')}",
        ["method", *_ESTIMATES],
        [_estimates(group) for group in overall["groups"]],
        "Intervals: a stratified bootstrap with expanded percentiles.",
    )
    chances = Table(
        "Probability of improvement, averaged over envs",
        _CHANCES,
        [_chances(pair) for pair in overall["pairs"]],
        "Intervals: Newcombe's score interval.",
    )
    origins = {True: "given", False: "the worst and the best seed compared"}
    normalization = Table(
        "Normalization",
        ["env", "0 is", "1 is", "from"],
        [[s["env"], cell(s["low"]), cell(s["high"]), origins[s["is_given"]]] for s in scales],
        "A scale from the seeds compared magnifies small gaps, and shifts when a source is added. "
        "--normalize ENV=LOW:HIGH gives a fixed one."
        if not all(scale["is_given"] for scale in scales)
        else "",
    )
    return [table for table in (scores, chances, normalization) if table.rows]


_ESTIMATES = ("seeds", "mean", "95% interval", "IQM", "95% interval")
_CHANCES = ("a", "b", "P(a > b)", "95% interval")


def _estimates(group: dict[str, Any]) -> list[str]:
    mean, iqm = cell(group["mean"]), cell(group["iqm"])
    spans = span(group["interval"]), span(group["iqm_interval"])
    mark = STAND_IN if group.get("is_stand_in") else ""
    return [group["name"], cell(group["seeds"]), mean + mark, spans[0], iqm, spans[1]]


def _effort(group: dict[str, Any]) -> list[str]:
    solved = "-" if group["threshold"] is None else f"{group['solved']}/{group['seeds']}"
    return [solved, cell(group["steps_to_solve"]), _duration(group["seconds"])]


def _chances(pair: dict[str, Any]) -> list[str]:
    bounds = " to ".join(f"{bound:.2f}" for bound in pair["interval"] or ()) or "-"
    return [pair["a"], pair["b"], f"{pair['probability_of_improvement']:.2f}", bounds]


def _duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"
