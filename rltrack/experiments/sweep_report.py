"""A sweep's table and report, and its description in MLflow."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from rltrack.analysis.results import is_cut, is_scored_by_training
from rltrack.core.tags import Tag
from rltrack.errors import InputError
from rltrack.integrations.mlflow.reserved_tags import DESCRIPTION
from rltrack.storage.labels import counted
from rltrack.storage.record import RunRecord
from rltrack.text import CUT_NOTE, TRAINING_NOTE, count, markdown, marked, span
from rltrack.tracking.artifacts import optional
from rltrack.tracking.writer import RunWriter

_LINKS = {"report.html": "The report", "table.csv": "All cells"}
_MOST_ENVS = 10


class _Scored(NamedTuple):
    score: float
    returns: list[float]
    run: RunRecord

    @property
    def name(self) -> str:
        return markdown(f"{self.run.info.tags[Tag.CELL]} ({self.run.folder.name})")


def log_report(writer: RunWriter) -> None:
    # pandas and SciPy would put off the first step by two seconds.
    from rltrack.analysis.api import compare
    from rltrack.analysis.paper_table import as_csv

    # There is nothing to compare if every cell has failed.
    with optional(writer, "the sweep's table and report"), suppress(InputError):
        report = compare(writer.folder.name, home=writer.reader().info.home)
        writer.artifact("table.csv", as_csv(report))
        writer.artifact("report.html", report.html())
    writer.tags({DESCRIPTION: _describe(writer.reader())})


def _describe(sweep: RunRecord) -> str:
    """For MLflow's page, which folds away all but the first few lines."""
    by_env = _rank_on_each_env(sweep)
    if len(by_env) > 1 and all(len(ranked) == 1 for ranked in by_env):
        summaries = [f"{_summary('highest score', by_env[0])} Each cell has an env of its own."]
    else:
        title = "best cell" if len(by_env) == 1 else "best cell on its env"
        summaries = [_summary(title, ranked) for ranked in by_env[:_MOST_ENVS]]
        if rest := len(by_env[_MOST_ENVS:]):
            summaries.append(f"The report has {count(rest, 'more env')}.")
    links = [f"[{text}](./{name})" for name, text in _LINKS.items() if sweep.file(name)]
    paragraphs = summaries or ["No cell has a score."]
    if is_scored_by_training(sweep):
        paragraphs.append(TRAINING_NOTE)
    if any(is_cut(one.run) for ranked in by_env for one in ranked):
        paragraphs.append(CUT_NOTE)
    return "\n\n".join(
        filter(None, [*paragraphs, " · ".join(links), markdown(sweep.info.description)])
    )


def _rank_on_each_env(sweep: RunRecord) -> list[list[_Scored]]:
    """The best first. A cell that has failed would be flattered by the seeds that are left."""
    cells = []
    for run in counted(sweep.children()):
        returns = [seed.summary.final_return for seed in counted(run.seeds())]
        if run.is_finished and (known := [one for one in returns if one is not None]):
            cells.append(_Scored(fmean(known), known, run))
    by_env = defaultdict(list)
    for one in sorted(cells, key=lambda one: -one.score):
        by_env[one.run.info.tags[Tag.CELL].removeprefix(one.run.info.tags[Tag.METHOD])].append(one)
    return list(by_env.values())


def _summary(title: str, ranked: Sequence[_Scored]) -> str:
    from rltrack import stats

    best = ranked[0]
    text = (
        f"**The {title}: {best.name}, with {marked(best.score, is_cut(best.run))}**, "
        f"the mean final return of {count(len(best.returns), 'seed')}"
    )
    if interval := stats.mean_interval(best.returns):
        text += f" (95% interval {span(interval)})"
    if len(ranked) == 1:
        return f"{text}."
    if level := sum(one.score == best.score for one in ranked[1:]):
        return f"{text}. It is level with {count(level, 'other cell')}."
    second = ranked[1]
    gap = stats.difference_interval(best.returns, second.returns)
    doubt = "" if gap and gap[0] > 0 else ", and the gap may be luck"
    return f"{text}. Next is {second.name}, with {marked(second.score, is_cut(second.run))}{doubt}."
