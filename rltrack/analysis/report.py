"""One page that needs no other file: a comparison's tables, curves and videos."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import jinja2

from rltrack.analysis.across_envs import MOST_SIDE_BY_SIDE
from rltrack.analysis.comparison import Comparison
from rltrack.analysis.plotting import make_panels
from rltrack.analysis.scores import Scored, meaning_of
from rltrack.analysis.tables import Table, env_tables, name_best, overall_tables, solving_window
from rltrack.errors import InputError
from rltrack.media.figures import draw_overall, draw_panels, png_of
from rltrack.media.files import Media
from rltrack.text import cell, count, marked, span

_MOST_VIDEO_BYTES = 30 * 2**20  # MLflow's UI shows 50 MiB, and base64 adds a third
_VIDEOS = ("videos/{}.mp4", "videos/{}.gif", "videos/{}.png", "videos/latest.mp4")
_LETTERS_ON_A_PHONE = 44
_MOST_ROWS_STACKED = 12


@dataclass(frozen=True)
class Section:
    title: str
    tables: Sequence[Table] = ()
    figures: Sequence[Media] = ()
    videos: Sequence[Media] = ()


def render_page(
    title: str, sections: Sequence[Section], warnings: Sequence[str] = (), lead: str = ""
) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rltrack.analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["split_at_code"] = re.compile("`([^`]+)`").split
    templates.tests["stacked"] = _is_stacked
    return templates.get_template("report.html").render(
        title=title, lead=lead, warnings=warnings, sections=sections, version=version("rltrack")
    )


def comparison_page(comparison: Comparison) -> str:
    warnings = list(comparison.data["warnings"])
    sections = comparison_sections(comparison, warnings)
    lead = " ".join(filter(None, (_name_the_best(comparison, env) for env in comparison.envs)))
    return render_page(_title(comparison), sections, warnings, lead)


def comparison_sections(comparison: Comparison, warnings: list[str]) -> list[Section]:
    """Of many sources, only the best are drawn and filmed."""
    sections = []
    if overall := comparison.data["overall"]:
        drawn = draw_overall(overall["groups"][:MOST_SIDE_BY_SIDE], len(overall["groups"]))
        figure = Media("Profiles and IQMs", "image/png", png_of(drawn))
        sections.append(Section("Over all envs", overall_tables(comparison), [figure]))
    best = {env: own[:MOST_SIDE_BY_SIDE] for env, own in comparison.envs.items()}
    videos = _videos([one for own in best.values() for one in own], warnings)
    for env, own in best.items():
        shown = [videos[one] for one in own if one in videos]
        curves = _curves(own, comparison.envs[env])
        sections.append(Section(env, env_tables(comparison, env), curves, shown))
    return sections


def _title(comparison: Comparison) -> str:
    sources = [one.source for own in comparison.envs.values() for one in own]
    sweep, *others = {source.sweep for source in sources}
    if sweep and not others:
        return cell(sweep)
    names = list(dict.fromkeys(source.label for source in sources))
    return " and ".join(names) if len(names) <= 2 else f"{len(names):,} sources compared"


def _name_the_best(comparison: Comparison, env: str) -> str:
    groups = [g for g in comparison.data["groups"] if g["env"] == env and not g["is_stand_in"]]
    if len(groups) < 2:
        return ""
    best, *tied = [group for group in groups if group["is_best"]]
    who = best["name"] if best["cell"] is None else f"cell {best['cell']} ({best['name']})"
    score = marked(best["mean"], best["is_cut"])
    if tied:
        return f"On {env}, {len(tied) + 1} tie for the {name_best(groups)} mean, {score}."
    if best["interval"]:
        score += f" (95% interval {span(best['interval'])})"
    leads = [
        pair["difference_interval"]
        for pair in comparison.data["pairs"]
        if pair["env"] == env and best["name"] in (pair["a"], pair["b"])
    ]
    text = f"On {env}, {who} has the {name_best(groups)} mean, {score}."
    if doubts := sum(not lead or lead[0] <= 0 <= lead[1] for lead in leads):
        whom = f"{doubts:,} of the {count(len(leads), 'other')}" if len(leads) > 1 else "the other"
        text += f" Its lead over {whom} may be luck."
    return text


def _is_stacked(table: Table) -> bool:
    """Whether a phone shows each row as a block. A long table scrolls sideways instead."""
    words = [max(header.split(" "), key=len) for header in table.headers]  # headers wrap
    columns = zip(words, *table.rows, strict=True)
    width = sum(max(map(len, column)) + 3 for column in columns)
    return width > _LETTERS_ON_A_PHONE and len(table.rows) <= _MOST_ROWS_STACKED


def _curves(shown: Sequence[Scored], scored: Sequence[Scored]) -> list[Media]:
    """Where the table tells who solved the env in training, the plot has the same window."""
    sources, panels = [one.source for one in shown], []
    which = f": the best {len(shown)} of {len(scored):,}" if len(shown) < len(scored) else ""
    for title, metric, window in (
        ("Training", None, solving_window(scored)),
        ("Evaluation", "eval/return_mean", None),
    ):
        try:
            [panel], _ = make_panels(sources, metric=metric, window=window, title=title + which)
        except InputError:  # imported runs have no evaluations
            continue
        panels.append(panel)
    return [Media(p.title, "image/png", png_of(draw_panels([p]))) for p in panels]


def _videos(scored: Sequence[Scored], warnings: list[str]) -> dict[Scored, Media]:
    """Each source's median seed, since its best would flatter it."""
    videos, room = {}, _MOST_VIDEO_BYTES
    for one in scored:
        seed = sorted(one.by_seed, key=one.by_seed.__getitem__)[(len(one.by_seed) - 1) // 2]
        names = [name.format("best" if one.measure == "best" else "final") for name in _VIDEOS]
        if not seed.run or not (path := next(filter(None, map(seed.run.file, names)), None)):
            continue
        if path.stat().st_size > room:
            warnings.append(f"Left out the video of {one.source.label}: the page is too large.")
            continue
        room -= path.stat().st_size
        whose = "the median seed, scoring" if len(one.by_seed) > 1 else "scoring"
        score = f"{cell(one.by_seed[seed])} ({meaning_of(one.measure)})"
        videos[one] = Media.read(f"{one.source.label}: {whose} {score}", path)
    return videos
