"""A study's page: its winner against the untuned config, then how the search went."""

from collections.abc import Sequence
from dataclasses import replace

from rltrack.analysis.comparison import compare_sources
from rltrack.analysis.report import Section, comparison_sections, render_page
from rltrack.analysis.results import is_scored_by_training
from rltrack.analysis.scores import Score
from rltrack.analysis.sources import Source, sources_of_run
from rltrack.analysis.study_tables import (
    ablation_table,
    describe_constraints,
    describe_nearest,
    edge_warnings,
    failed_on,
    objective_table,
    search_tables,
    tested_configs,
    winner_tables,
    with_constraints,
)
from rltrack.analysis.tables import INTERVALS, Table
from rltrack.analysis.trials import (
    Row,
    folder_on_env,
    is_minimized,
    name_winner,
    objective_heading,
    read_evaluations,
)
from rltrack.errors import InputError
from rltrack.media.figures import png_of
from rltrack.media.files import Media
from rltrack.media.study_figures import draw_test
from rltrack.storage.record import RunRecord, is_started
from rltrack.storage.summary import Summary, WinnerSummary
from rltrack.text import CUT_NOTE, cell, count, markdown, marked, param, span

_PLOTS = ("constraints", "history", "parameters", "trials", "importances", "parameters_complete")
_PRESET = "test-preset"
_ABLATION = "plots/ablation.png"


def study_page(study: RunRecord, trials: Sequence[Row]) -> str:
    winner, objectives = study.summary.winner, study.info.params["tune.objective"]
    if study.summary.nearest:
        return render_page(study.info.name, [_search(study, trials)], [], describe_study(study))
    warnings: list[str] = []
    if not winner["test_seeds"]:
        warnings.append(
            "The winner was not confirmed on fresh seeds. These scores chose it, and flatter it."
        )
    try:
        is_training = is_scored_by_training(study)
        score: Score | None = "best" if objectives[0] == "best" and not is_training else None
        comparison = compare_sources(_finalists(study, warnings), warnings, score=score)
        warnings = comparison.data["warnings"]
        returns = f"{score or 'final'} {'training ' * is_training}return"
        is_objective = study.summary.score_name.removeprefix("scaled ") == returns
        sections = [
            replace(one, tables=[_of_returns(t, returns, is_objective) for t in one.tables])
            for one in comparison_sections(comparison, warnings)
            if one.title in comparison.envs  # over several envs, the study has a scale of its own
        ]
    except InputError as error:  # every test seed has failed
        sections, warnings = [], [str(error)]
    if ablation := study.summary.current_ablation:
        drawn = [Media.read("ablation", path) for path in filter(None, [study.file(_ABLATION)])]
        sections.append(Section("Ablation", [ablation_table(ablation)], drawn))
    about = [objective_table(study.summary), *winner_tables(winner), _winner_table(winner)]
    sections.insert(0, Section("The winner", about, _test_figure(study.summary)))
    warnings = [*edge_warnings(winner), *warnings]
    sections.append(_search(study, trials))
    return render_page(study.info.name, sections, warnings, describe_study(study))


def _search(study: RunRecord, trials: Sequence[Row]) -> Section:
    paths = filter(None, (study.file(f"plots/{name}.png") for name in _PLOTS))
    tables = [*search_tables(study.summary), _trials_table(study, trials)]
    return Section("The search", tables, [Media.read(path.stem, path) for path in paths])


def describe_study(study: RunRecord) -> str:
    """What it tuned, and what came of it."""
    if nearest := study.summary.nearest:
        return f"{study.info.description} {describe_nearest(nearest)}"
    winner, objective = study.summary.winner, study.info.params["tune.objective"][0]
    who, objective = name_winner(winner), objective_heading(objective)
    lower = ", of which less is better," if is_minimized(study) else ""
    text = f"{study.info.description} The winner by the objective “{objective}”{lower} is {who}."
    if winner["test_value"] is not None:
        seeds = count(len(winner["test_seeds"]), "fresh seed")
        score = marked(winner["test_value"], winner.get("is_cut"))
        bounds = (
            f", 95% interval {span(winner['test_interval'])}" if winner["test_interval"] else ""
        )
        text += f" On {seeds} it scores {score} ({study.summary.score_name}{bounds})."
    elif winner["test_seeds"]:
        text += f" It {failed_on(winner.get('test_scores', []))}, so it has no score."
    return " ".join([text + _against_untuned(winner), *describe_constraints(winner)])


def _against_untuned(winner: WinnerSummary) -> str:
    if winner["number"] is None:
        return ""
    if winner["preset_value"] is None:
        scores = winner.get("preset_scores")
        return f" The untuned config {failed_on(scores)}." if scores else ""
    text = f" The untuned config has {marked(winner['preset_value'], winner.get('preset_is_cut'))}."
    if interval := winner["difference_interval"]:
        doubt = ", which may be luck" if interval[0] <= 0 <= interval[1] else ""
        text += (
            f" They differ by {cell(winner['difference'])} (95% interval {span(interval)}){doubt}."
        )
    return text


def _finalists(study: RunRecord, notes: list[str]) -> list[Source]:
    winner = study.summary.winner
    labels = {study.summary.representative: f"Winner: {name_winner(winner)}"}
    if winner["test_seeds"] and is_started(study.folder / _PRESET):
        labels.setdefault(_PRESET, "Untuned config")
    envs = range(len(study.info.params.get("tune.envs") or [None]))
    return [
        replace(source, label=label)
        for folder, label in ((folder_on_env(one, i), labels[one]) for one in labels for i in envs)
        for source in sources_of_run(RunRecord.read(study.folder / folder), notes)
    ]


def _test_figure(summary: Summary) -> list[Media]:
    tested = tested_configs(summary).items()
    if not (rows := {who: (one.scores, one.interval) for who, one in tested if one.scores}):
        return []
    return [Media("The test", "image/png", png_of(draw_test(rows, cell(summary.score_name))))]


def _of_returns(table: Table, returns: str, is_objective: bool) -> Table:
    """These are returns, whatever the objective is, and must not be taken for it.

    If they are the objective, the test has given their interval, and a second would contradict it.
    """
    if is_objective and INTERVALS in table.caption:
        kept = [n for n, name in enumerate(table.headers) if name not in ("95% interval", "IQM")]
        headers, *rows = ([line[n] for n in kept] for line in (table.headers, *table.rows))
        table = Table(table.title, headers, rows, table.caption.replace(INTERVALS, ""))
    names = {"mean": f"mean {returns}", "mean a - b": f"mean {returns}, a - b"}
    title = table.title.replace("Probability of improvement", "Probability of a higher return")
    return table._replace(title=title, headers=[names.get(one, one) for one in table.headers])


def _winner_table(winner: WinnerSummary) -> Table:
    rows = [[cell(key), param(value)] for key, value in winner["params"].items()]
    return Table("The winner's params", ["param", "value"], rows, "best.yaml is its whole config.")


def _trials_table(study: RunRecord, trials: Sequence[Row]) -> Table:
    _, *others = study.info.params["tune.objective"]
    keys = list(dict.fromkeys(key for trial in trials for key in trial["params"]))
    rows = []
    for trial in trials:
        scores = read_evaluations(study, trial["number"])
        last = [float(scores.iloc[-1]), int(scores.index[-1])] if len(scores) else [None, None]
        values: Sequence[float | None] = trial["values"] or [None] * (1 + len(others))
        rows.append(
            [
                str(trial["number"]),
                trial["state"],
                *(marked(one, trial.get("is_cut")) for one in values),
                *map(cell, last),
                *(param(trial["params"][key]) if key in trial["params"] else "-" for key in keys),
                cell(trial["failure"] or "")[:200],
            ]
        )
    objectives = [cell(study.summary.score_name), *map(objective_heading, others)]
    latest = "last training return" if is_scored_by_training(study) else "last evaluation"
    headers = ["trial", "state", *objectives, latest, "at step", *keys, "failure"]
    if not any(trial["failure"] for trial in trials):
        headers, rows = headers[:-1], [row[:-1] for row in rows]
    note = f" {CUT_NOTE}" if any(trial.get("is_cut") for trial in trials) else ""
    table = Table("Trials", headers, rows, f"On the seeds of the search alone.{note}")
    return with_constraints(table, trials, 2 + len(objectives))


_LINKS = {
    "report.html": "The report",
    "videos/best.mp4": "The winner on video",
    "videos/best.gif": "The winner on video",
    "videos/best.png": "The winner's episode",
    "best.yaml": "Its whole config",
    "trials.csv": "All trials",
}


def study_markdown(study: RunRecord) -> str:
    """Links begin with `./`, and name its artifacts."""
    links = [f"[{text}](./{name})" for name, text in _LINKS.items() if study.file(name)]
    if study.summary.nearest:
        return f"{markdown(describe_study(study))}\n\n{' · '.join(links)}"
    winner = study.summary.winner
    params = [f"{key} = {param(value)}" for key, value in winner["params"].items()]
    paragraphs = [  # MLflow folds away all but the first few lines
        _conclusion(winner, markdown(study.summary.score_name)),
        *map(markdown, describe_constraints(winner)),
        *([CUT_NOTE] if winner.get("is_cut") or winner.get("preset_is_cut") else []),
        " · ".join(links),
        f"The winner has {markdown(', '.join(params))}.",
        markdown(study.info.description),
    ]
    return "\n\n".join(paragraphs)


def _conclusion(winner: WinnerSummary, measure: str) -> str:
    text, is_cut = f"**The winner is {name_winner(winner)}", winner.get("is_cut")
    if not winner["test_seeds"]:
        return (
            f"{text}, with {marked(winner['search_value'], is_cut)}** ({measure}) in the search. "
            "That score chose it, and flatters it: it was not confirmed on fresh seeds."
        )
    seeds = count(len(winner["test_seeds"]), "fresh seed")
    if winner["test_value"] is None:
        text += f", but it has no score**: it {failed_on(winner.get('test_scores', []))}."
        return text + _against_untuned(winner)
    bounds = f"; 95% interval {span(winner['test_interval'])}" if winner["test_interval"] else ""
    text += f", with {marked(winner['test_value'], is_cut)}** on {seeds} ({measure}{bounds})."
    return text + _against_untuned(winner)
