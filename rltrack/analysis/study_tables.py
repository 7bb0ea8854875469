"""What a study's report and its summary say of its race, amendments, envs and ablation."""

from collections.abc import Mapping, Sequence
from typing import Any

from rltrack.analysis.tables import Table
from rltrack.analysis.trials import name_score, name_winner
from rltrack.media.text import cell, count, param, span


def search_tables(summary: Mapping[str, Any]) -> list[Table]:
    """Those that the study has something for."""
    race, envs = summary.get("race"), summary["winner"].get("envs")
    finalists, name = summary.get("finalists"), cell(name_score(summary))
    return [
        *([envs_table(envs)] if envs else []),
        *([leaders_table(race, name)] if race else []),
        *([finalists_table(finalists, name)] if finalists else []),
        *([amendments_table(summary["amendments"])] if summary.get("amendments") else []),
    ]


def objective_table(summary: Mapping[str, Any]) -> Table:
    """The winner's score at each stage, and the untuned config's in the test."""
    winner = summary["winner"]
    stages = [
        ("Winner, test", winner["test_value"], winner["test_interval"]),
        ("Untuned, test", winner["preset_value"], summary.get("preset_interval")),
        ("Difference", winner["difference"], winner["difference_interval"]),
        ("Winner, confirmation", winner["confirm_value"], None),
        ("Winner, search", winner["search_value"], None),
    ]
    rows = [[who, cell(value), span(bounds)] for who, value, bounds in stages if value is not None]
    caption = "The seeds of the search and the confirmation chose the winner, and flatter it."
    if winner["test_seeds"]:
        caption += f" The test is on {count(len(winner['test_seeds']), 'fresh seed')}."
    return Table("The objective", ["of", cell(name_score(summary)), "95% interval"], rows, caption)


def finalists_table(finalists: Sequence[Mapping[str, Any]], score_name: str) -> Table:
    rows = [[name_winner(one), str(len(one["seeds"])), cell(one["score"])] for one in finalists]
    caption = "These scores, on seeds that the search had not used, chose the winner."
    return Table("The finalists", ["config", "seeds", score_name], rows, caption)


def leaders_table(race: Mapping[str, Any], score_name: str) -> Table:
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
    headers = ["config", "seeds", f"score ({score_name})", "note"][:width]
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
