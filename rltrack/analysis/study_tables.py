"""What a study's report and its summary say of its race, amendments, envs and ablation."""

from collections.abc import Mapping, Sequence
from typing import Any

from rltrack.analysis.tables import Table
from rltrack.analysis.trials import name_winner
from rltrack.media.text import cell, count, param, span


def search_tables(summary: Mapping[str, Any]) -> list[Table]:
    """Those that the study has something for."""
    race, envs = summary.get("race"), summary["winner"].get("envs")
    return [
        *([envs_table(envs)] if envs else []),
        *([leaders_table(race)] if race else []),
        *([amendments_table(summary["amendments"])] if summary.get("amendments") else []),
    ]


def leaders_table(race: Mapping[str, Any]) -> Table:
    rows = [
        [
            name_winner(one),
            str(len(one["seeds"])),
            cell(one["score"]),
            f"failed on {one['failure_rate']:.0%} of its seeds" if one["failure_rate"] else "",
        ]
        for one in race["leaders"]
    ]
    budget = f" of its {race['budget']:,}" if race["budget"] else ""
    caption = f"The race took {race['runs']:g}{budget} runs. These scores chose the winner."
    width = 4 if any(row[3] for row in rows) else 3
    headers = ["config", "seeds", "score", "note"][:width]
    return Table("The race's leaders", headers, [row[:width] for row in rows], caption)


def amendments_table(amendments: Sequence[Mapping[str, Any]]) -> Table:
    rows = [[cell(one[key]) for key in ("trials", "key", "before", "after")] for one in amendments]
    return Table("Amendments", ["trials before it", "what", "from", "to"], rows)


def envs_table(envs: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [
            cell(one["env"]),
            cell(one["test_value"]),
            span(one["test_interval"]),
            cell(one["preset_value"]),
            span(one["scale"]),
        ]
        for one in envs
    ]
    headers = ["env", "winner", "95% interval", "untuned", "0 to 1"]
    caption = (
        "The study's score is the mean over envs, each scaled by its trials' lowest and highest."
    )
    return Table("The test on each env", headers, rows, caption)


def ablation_table(ablation: Mapping[str, Any]) -> Table:
    rows = [
        [
            cell(one["key"]),
            param(one["tuned"]),
            param(one["untuned"]),
            cell(one["value"]),
            cell(one["effect"]),
            cell(f"It failed. {one['failure']}")[:200] if one["failure"] else span(one["interval"]),
        ]
        for one in ablation["effects"]
    ]
    caption = (
        f"On {count(len(ablation['seeds']), 'fresh seed')} the winner scores "
        f"{cell(ablation['value'])}. An effect is that score minus the one with the value reverted."
    )
    headers = ["key", "tuned", "untuned", "reverted score", "effect", "95% interval"]
    return Table("Each tuned value's effect", headers, rows, caption)


def edge_warnings(winner: Mapping[str, Any]) -> list[str]:
    return [
        f"The winner's {cell(key)} lies at the {edge} edge of its range, so a better value may lie "
        "beyond. `rltrack resume --space` widens a range."
        for key, edge in winner.get("at_edge", {}).items()
    ]
