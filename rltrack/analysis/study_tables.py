"""What a study's report and its summary say of its race, amendments, envs and ablation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rltrack.analysis.tables import Table
from rltrack.analysis.trials import name_winner, remark
from rltrack.config.constraints import Constraint
from rltrack.storage.summary import (
    AblationSummary,
    ConstraintResult,
    EnvScore,
    Finalist,
    Measured,
    RaceSummary,
    Summary,
    TestSetScore,
    WinnerSummary,
)
from rltrack.text import CUT_NOTE, cell, count, marked, param, span


class TestedConfig(NamedTuple):
    mean: float | None
    """None if a seed has failed."""
    interval: Sequence[float] | None
    scores: Sequence[float | None]
    """Of each seed, if the study stored them."""
    is_cut: bool | None


def search_tables(summary: Summary) -> list[Table]:
    """Those that the study has something for."""
    race, envs = summary.race, summary.winner.get("envs")
    finalists, name = summary.finalists, cell(summary.score_name)
    return [
        *([envs_table(envs)] if envs else []),
        *([leaders_table(race)] if race else []),
        *([finalists_table(finalists, name)] if finalists else []),
        *([amendments_table(summary.amendments)] if summary.amendments else []),
    ]


def winner_tables(winner: WinnerSummary) -> list[Table]:
    """Its constraints and its test set, if it has them."""
    return [
        *([constraints_table(winner["constraints"])] if "constraints" in winner else []),
        *([test_set_table(winner["test_set"])] if "test_set" in winner else []),
    ]


def with_constraints(table: Table, configs: Sequence[Measured], place: int) -> Table:
    """With a column for each constrained metric, and `feasible`, put in at that place."""
    keys = list(dict.fromkeys(key for one in configs for key in one.get("metrics", ())))
    if not keys:
        return table

    def cells(one: Measured) -> list[str]:
        if "metrics" not in one:
            return ["-"] * (len(keys) + 1)
        return [
            *(_precise(one["metrics"][key]) for key in keys),
            "yes" if one["feasible"] else "no",
        ]

    added = [[*map(cell, keys), "feasible"], *map(cells, configs)]
    lines = zip([table.headers, *table.rows], added, strict=True)
    headers, *rows = ([*line[:place], *more, *line[place:]] for line, more in lines)
    return table._replace(headers=headers, rows=rows)


def constraints_table(results: Sequence[ConstraintResult]) -> Table:
    rows = [
        [
            cell(one["constraint"]),
            *map(_precise, (one["confirm_value"], one["test_value"])),
            " to ".join(map(_precise, one["test_interval"] or ())) or "-",
            _precise(one["preset_value"]),
            _verdict(one),
        ]
        for one in results
    ]
    headers = ["constraint", "when chosen", "fresh seeds", "95% interval", "untuned", "it held"]
    caption = "A constraint is on the mean over seeds. It held clearly if its whole interval did."
    return Table("The winner's constraints", headers, rows, caption)


def _verdict(result: ConstraintResult) -> str:
    if result["holds"] is None:
        return "not tested"
    holds, scores = Constraint.parse(result["constraint"]).holds, result["test_scores"]
    is_clear = result["test_interval"] and all(map(holds, result["test_interval"]))
    verdict = "no" if not result["holds"] else "yes, clearly" if is_clear else "yes, not clearly"
    return f"{verdict}; on {sum(map(holds, scores))} of {count(len(scores), 'seed')}"


def _precise(value: float | None) -> str:
    """With more digits than a score has, or one just beyond its bound would seem to be at it."""
    return "-" if value is None else f"{value:.5g}"


def describe_constraints(winner: WinnerSummary) -> list[str]:
    """A sentence on each that was tested."""
    return [
        f"On fresh seeds {cell(one['constraint'])} {'held' if one['holds'] else 'did not hold'}, "
        f"with {_precise(one['test_value'])}"
        + (f" (95% interval {span(one['test_interval'])})." if one["test_interval"] else ".")
        for one in winner.get("constraints", [])
        if one["holds"] is not None
    ]


def describe_nearest(nearest: WinnerSummary) -> str:
    params = ", ".join(f"{cell(key)}={param(value)}" for key, value in nearest["params"].items())
    misses = ", and ".join(
        f"{_precise(one['confirm_value'])} for {cell(one['constraint'])}"
        for one in nearest["constraints"]
    )
    closest = f"The nearest is {name_winner(nearest)} ({params}), with {misses}."
    if not (left := nearest.get("unconfirmed_trials")):
        return f"No config is feasible, so there is no winner. {closest}"
    return (
        f"No config that the budget could confirm is feasible, so there is no winner. {closest} "
        f"That leaves {count(len(left), 'trial')} feasible in the search, but unconfirmed. To "
        "confirm more, resume with --trials, which lifts the budget."
    )


def test_set_table(scores: Sequence[TestSetScore]) -> Table:
    rows = [
        [
            *map(cell, (one["env"], one["metric"], one["n_seeds"], one["value"])),
            span(one["interval"]),
            cell(one["preset_value"]),
        ]
        for one in scores
    ]
    first = 0 if len({one["env"] for one in scores}) > 1 else 1
    headers = ["env", "metric", "seeds", "winner", "95% interval", "untuned"][first:]
    caption = (
        "These data had no part in any choice. The intervals are over seeds, on the same data."
    )
    return Table("The test set", headers, [row[first:] for row in rows], caption)


def tested_configs(summary: Summary) -> dict[str, TestedConfig]:
    """The winner and the untuned config, as far as the test has scored them."""
    winner = summary.winner
    own = TestedConfig(
        winner["test_value"],
        winner["test_interval"],
        winner.get("test_scores", []),
        winner.get("is_cut"),
    )
    untuned = TestedConfig(
        winner["preset_value"],
        None if winner["preset_value"] is None else summary.preset_interval,
        winner.get("preset_scores", []),
        winner.get("preset_is_cut"),
    )
    configs = (
        {"Winner (untuned)": own}
        if winner["number"] is None
        else {"Winner": own, "Untuned": untuned}
    )
    return {name: one for name, one in configs.items() if one.mean is not None or one.scores}


def each_seed(scores: Sequence[float | None]) -> list[str]:
    return ["failed" if score is None else cell(score) for score in scores]


def failed_on(scores: Sequence[float | None]) -> str:
    """Why a test gave no score. Older studies do not store each seed's."""
    failed = sum(score is None for score in scores)
    seeds = f"{failed} of {count(len(scores), 'fresh seed')}" if failed else "fresh seeds"
    return f"failed on {seeds}"


def objective_table(summary: Summary) -> Table:
    """The test, or for want of one the winner's score in the search."""
    winner, name = summary.winner, cell(summary.score_name)
    if not (tested := tested_configs(summary)):
        row = ["Winner, in the search", marked(winner["search_value"], winner.get("is_cut"))]
        caption = "The seeds of the search chose the winner, and flatter it."
        return Table("The objective", ["of", name], [row], caption)
    rows = [
        [who, marked(one.mean, one.is_cut), span(one.interval), " · ".join(each_seed(one.scores))]
        for who, one in tested.items()
    ]
    if (difference := winner["difference"]) is not None:
        rows.append(["Difference", cell(difference), span(winner["difference_interval"]), ""])
    seeds = ", ".join(map(str, winner["test_seeds"]))
    caption = f"On seeds that had no part in choosing the winner: {seeds}."
    if any(one.mean is None for one in tested.values()):
        caption += " A config that failed on a seed has no mean, as its other seeds flatter it."
    if any(one.is_cut for one in tested.values()):
        caption += f" {CUT_NOTE}"
    width = 4 if any(row[3] for row in rows) else 3
    headers = ["config", f"mean {name.removeprefix('mean ')}", "95% interval", "each seed"]
    return Table("The test", headers[:width], [row[:width] for row in rows], caption)


def finalists_table(finalists: Sequence[Finalist], score_name: str) -> Table:
    rows = [
        [name_winner(one), str(len(one["seeds"])), marked(one["score"], one.get("is_cut"))]
        for one in finalists
    ]
    caption = (
        f"A confirmation score is the objective ({score_name}) over seeds that the search had not "
        "used. These scores chose the winner."
    )
    table = Table("The finalists", ["config", "seeds", "confirmation score"], rows, caption)
    return with_constraints(table, finalists, 3)


def leaders_table(race: RaceSummary) -> Table:
    rows = [
        [
            name_winner(one),
            str(len(one["seeds"])),
            marked(one["score"], one.get("is_cut")),
            f"failed on {one['failure_rate']:.0%} of its seeds" if one["failure_rate"] else "",
        ]
        for one in race["leaders"]
    ]
    budget = f" of its {race['budget']:,}" if race["budget"] else ""
    caption = (
        f"The race took {race['runs']:g}{budget} runs. Race scores chose the winner, among the "
        "configs with enough seeds. Each is over all of a config's seeds, and where the objective "
        "is one noisy reading, as a test's return is, a seed's latest evaluations count too."
    )
    width = 4 if any(row[3] for row in rows) else 3
    headers = ["config", "seeds", "race score", "note"][:width]
    table = Table("The race's leaders", headers, [row[:width] for row in rows], caption)
    return with_constraints(table, race["leaders"], 3)


def amendments_table(amendments: Sequence[Mapping[str, Any]]) -> Table:
    rows = [[cell(one[key]) for key in ("trials", "key", "before", "after")] for one in amendments]
    return Table("Amendments", ["trials before it", "what", "from", "to"], rows)


def envs_table(envs: Sequence[EnvScore]) -> Table:
    rows = [
        [
            cell(one["env"]),
            marked(one["test_value"], one.get("is_cut")),
            span(one["test_interval"]),
            marked(one["preset_value"], one.get("preset_is_cut")),
            span(one["scale"]),
        ]
        for one in envs
    ]
    headers = ["env", "winner", "95% interval", "untuned", "0 to 1"]
    caption = (
        "The study's score is the mean over envs, each scaled by its trials' lowest and highest."
    )
    return Table("The test on each env", headers, rows, caption)


def ablation_table(ablation: AblationSummary) -> Table:
    rows = [
        [
            cell(one["key"]),
            param(one["tuned"]),
            param(one["untuned"]),
            marked(one["value"], one.get("is_cut")),
            cell(one["effect"]),
            cell(f"It failed. {one['failure']}")[:200] if one["failure"] else span(one["interval"]),
        ]
        for one in ablation["effects"]
    ]
    caption = (
        f"On {count(len(ablation['seeds']), 'fresh seed')} the winner scores "
        f"{marked(ablation['value'], ablation.get('is_cut'))}{remark(ablation)}. An effect is that "
        "score minus the one with the value reverted."
    )
    if ablation.get("is_cut") or any(one.get("is_cut") for one in ablation["effects"]):
        caption += f" {CUT_NOTE}"
    headers = ["key", "tuned", "untuned", "reverted score", "effect", "95% interval"]
    table = Table("Each tuned value's effect", headers, rows, caption)
    return with_constraints(table, ablation["effects"], 4)


def edge_warnings(winner: WinnerSummary) -> list[str]:
    return [
        f"The winner's {cell(key)} lies at the {edge} edge of its range, so a better value may lie "
        "beyond. `rltrack resume --space` widens a range."
        for key, edge in winner.get("at_edge", {}).items()
    ]
