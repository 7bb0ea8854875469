"""What a study's report and its summary say of its race, amendments, envs and ablation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rltrack.analysis.tables import Table
from rltrack.analysis.trials import name_winner
from rltrack.storage.summary import (
    AblationSummary,
    EnvScore,
    Finalist,
    RaceSummary,
    Summary,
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
    return Table("The finalists", ["config", "seeds", "confirmation score"], rows, caption)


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
        "is one noisy reading, as the final return is, a seed's latest evaluations count too."
    )
    width = 4 if any(row[3] for row in rows) else 3
    headers = ["config", "seeds", "race score", "note"][:width]
    return Table("The race's leaders", headers, [row[:width] for row in rows], caption)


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
        f"{marked(ablation['value'], ablation.get('is_cut'))}. An effect is that score minus the "
        "one with the value reverted."
    )
    if ablation.get("is_cut") or any(one.get("is_cut") for one in ablation["effects"]):
        caption += f" {CUT_NOTE}"
    headers = ["key", "tuned", "untuned", "reverted score", "effect", "95% interval"]
    return Table("Each tuned value's effect", headers, rows, caption)


def edge_warnings(winner: WinnerSummary) -> list[str]:
    return [
        f"The winner's {cell(key)} lies at the {edge} edge of its range, so a better value may lie "
        "beyond. `rltrack resume --space` widens a range."
        for key, edge in winner.get("at_edge", {}).items()
    ]
