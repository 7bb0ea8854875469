"""A comparison as tables of text, the same in the terminal and in a report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rltrack.analysis.across_envs import MOST_SIDE_BY_SIDE
from rltrack.analysis.comparison import Comparison
from rltrack.analysis.scores import TRAINING_MARK, Scored, meaning_of
from rltrack.log_formats.returns import WINDOW
from rltrack.text import CUT_MARK, CUT_NOTE, cell, count, param, span

INTERVALS = "Intervals: Student's t for the mean; Yuen's t with an expanded bootstrap for the IQM."


class Table(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


def env_tables(comparison: Comparison, env: str) -> list[Table]:
    """The scores come first."""
    groups = [group for group in comparison.data["groups"] if group["env"] == env]
    pairs = [pair for pair in comparison.data["pairs"] if pair["env"] == env]
    is_ranked = len(groups) > MOST_SIDE_BY_SIDE
    scores = _scores_table(env, groups, solving_window(comparison.envs[env]), is_ranked=is_ranked)
    chances = Table(
        "The best against each other" if is_ranked else _name_chances(comparison),
        [*_CHANCES, "mean a - b", "95% interval"],
        [[*_chances(p), cell(p["difference"]), span(p["difference_interval"])] for p in pairs],
        "The chance that a seed of a scores above a seed of b. Intervals: Newcombe's score "
        "interval for the chance; Welch's t for the difference."
        + (" The best of many owes some of its lead to luck." if is_ranked else ""),
    )
    params = comparison.data["params"][env]
    columns = [group["name"] for group in groups]
    rows = [
        [cell(key), *(param(values[name]) if name in values else "-" for name in columns)]
        for key, values in params.items()
    ]
    lines = [["param", *columns], *rows]
    if is_ranked and rows:  # so many sources fit only as rows
        lines = [list(line) for line in zip(["source", *columns], *rows, strict=True)]
    tables = scores, chances, Table("Params that differ", lines[0], lines[1:])
    return [table for table in tables if table.rows]


def solving_window(scored: Sequence[Scored]) -> int | None:
    """The episodes over which solving in training is judged. None if there is nothing to tell.

    In a short run that mean lags so far behind that no seed solves the env, however well it plays.
    """
    seeds = [seed for one in scored for seed in one.by_seed]
    is_untested = any(one.measure == "train" and one.source.threshold is not None for one in scored)
    if not (is_untested or any(seed.summary.solved for seed in seeds)):
        return None
    return max(one.source.params.get("stop.window", WINDOW) for one in scored)


def failures(group: dict[str, Any]) -> str:
    """Leaving them out flatters a mean, so this stands beside it."""
    return f" (without {count(group['failed'], 'failed seed')})" if group.get("failed") else ""


def name_best(groups: Sequence[dict[str, Any]]) -> str:
    return "lowest" if groups[0]["is_minimized"] else "highest"


def _scores_table(
    env: str, groups: Sequence[dict[str, Any]], window: int | None, *, is_ranked: bool
) -> Table:
    def each(key: str) -> list[Any]:
        return [group[key] for group in groups]

    def of_seeds(key: str) -> list[str | None]:
        counts = [None if group["threshold"] is None else group[key] for group in groups]
        return [
            None if some is None else f"{some}/{seeds}"
            for some, seeds in zip(counts, each("seeds"), strict=True)
        ]

    def known(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return {name: own for name, own in columns.items() if set(own) - {None}}

    ranks = [None if group["is_stand_in"] else n for n, group in enumerate(groups, 1)]
    before = known({"rank": ranks if is_ranked else [], "cell": each("cell")})
    after = known(
        {
            "success rate": each("success_rate"),
            "solved in test": of_seeds("solved_in_test"),
            "solved in training": of_seeds("solved") if window else [],
            "steps to solve": each("steps_to_solve"),
            "time": [_duration(seconds) if seconds else None for seconds in each("seconds")],
        }
    )
    rows = [
        [
            *(cell(column[row]) for column in before.values()),
            *_estimates(group),
            *(cell(column[row]) for column in after.values()),
        ]
        for row, group in enumerate(groups)
    ]
    notes = {
        "rank": f"The {name_best(groups)} mean ranks first.",
        "solved in test": "Solved in test: the seed's score reaches the threshold.",
        "solved in training": f"Solved in training: its mean over {count(window or 0, 'episode')} "
        "reached the threshold, exploration and all.",
        "steps to solve": "Steps to solve are the median of those seeds.",
        "time": "Time is the wall time per seed.",
    }
    caption = [explain_scores(groups), *(notes[one] for one in notes if one in before | after)]
    caption.append(INTERVALS + explain_held_out(groups))
    headers = [*before, "source", *_ESTIMATES, *after]
    return Table(f"Scores on {env}", headers, rows, " ".join(caption))


def explain_held_out(groups: Sequence[dict[str, Any]]) -> str:
    note = " The mean of a study's winner has the study's own interval."
    return note if any(group["is_held_out"] for group in groups) else ""


def marks_of(group: dict[str, Any]) -> str:
    return TRAINING_MARK * group.get("is_stand_in", False) + CUT_MARK * group["is_cut"]


def explain_scores(groups: Sequence[dict[str, Any]]) -> str:
    measures = {g["env"]: meaning_of(g["score"]) for g in groups if not g["is_stand_in"]}
    by_env = [f"{meaning} on {env}" for env, meaning in measures.items()]
    meanings = set(measures.values())
    text = f"A seed's score is {'; '.join(by_env if len(meanings) > 1 else meanings)}."
    if any(group["is_stand_in"] for group in groups):
        text += f" {TRAINING_MARK} has no test episodes, so its score is {meaning_of('train')}."
    logged = {g["name"]: cell(g["logged_mean"]) for g in groups if g.get("logged_mean")}
    for tag in dict.fromkeys(logged.values()):
        who = ", ".join(name for name in logged if logged[name] == tag)
        text += f" For {who}, that is the last {tag}, a mean as its own tool took it."
    return f"{text} {CUT_NOTE}" if any(group["is_cut"] for group in groups) else text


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
        f"{_name_chances(comparison)}, averaged over envs",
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
        "`--normalize ENV=LOW:HIGH` gives a fixed one."
        if not all(scale["is_given"] for scale in scales)
        else "",
    )
    return [table for table in (scores, chances, normalization) if table.rows]


_ESTIMATES = ("seeds", "mean", "95% interval", "IQM", "95% interval")
_CHANCES = ("a", "b", "P(a > b)", "95% interval")


def _estimates(group: dict[str, Any]) -> list[str]:
    mean, iqm = cell(group["mean"]), cell(group["iqm"])
    spans = span(group["interval"]), span(group["iqm_interval"])
    mark = marks_of(group)
    return [
        group["name"],
        cell(group["seeds"]) + failures(group),
        mean + mark,
        spans[0],
        iqm,
        spans[1],
    ]


def _name_chances(comparison: Comparison) -> str:
    is_minimized = comparison.data["groups"][0]["is_minimized"]
    return f"Probability of {'a higher score' if is_minimized else 'improvement'}"


def _chances(pair: dict[str, Any]) -> list[str]:
    bounds = " to ".join(f"{bound:.2f}" for bound in pair["interval"] or ()) or "-"
    return [pair["a"], pair["b"], f"{pair['probability_of_improvement']:.2f}", bounds]


def _duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"
