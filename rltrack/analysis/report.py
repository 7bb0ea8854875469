"""One page that needs no other file: a comparison's tables, curves and videos."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import jinja2

from rltrack.analysis.comparison import Comparison
from rltrack.analysis.plotting import make_panels
from rltrack.analysis.scores import Scored, meaning_of
from rltrack.analysis.tables import Table, env_tables, overall_tables
from rltrack.errors import InputError
from rltrack.media.comparison_figures import draw_overall
from rltrack.media.figures import draw_panels, png_of
from rltrack.media.inline import Media
from rltrack.media.text import cell

_MOST_VIDEO_BYTES = 30 * 2**20  # MLflow's UI shows 50 MiB, and base64 adds a third
_VIDEOS = ("videos/{}.mp4", "videos/{}.gif", "videos/latest.mp4")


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
    return templates.get_template("report.html").render(
        title=title, lead=lead, warnings=warnings, sections=sections, version=version("rltrack")
    )


def comparison_page(comparison: Comparison) -> str:
    warnings = list(comparison.data["warnings"])
    sections = comparison_sections(comparison, warnings)
    names = list(dict.fromkeys(group["name"] for group in comparison.data["groups"]))
    title = " and ".join(names) if len(names) <= 2 else f"{len(names)} sources compared"
    return render_page(title, sections, warnings)


def comparison_sections(comparison: Comparison, warnings: list[str]) -> list[Section]:
    sections = []
    if overall := comparison.data["overall"]:
        figure = Media("Profiles and IQMs", "image/png", png_of(draw_overall(overall["groups"])))
        sections.append(Section("Over all envs", overall_tables(comparison), [figure]))
    videos = _videos([one for own in comparison.envs.values() for one in own], warnings)
    for env, own in comparison.envs.items():
        shown = [videos[one] for one in own if one in videos]
        sections.append(Section(env, env_tables(comparison, env), _curves(own), shown))
    return sections


def _curves(scored: Sequence[Scored]) -> list[Media]:
    panels = []
    for metric, title in ((None, "Training"), ("eval/return_mean", "Evaluation")):
        try:
            [panel], _ = make_panels([one.source for one in scored], metric=metric, title=title)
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
