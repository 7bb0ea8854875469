"""Figures that compare methods over several envs."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from rltrack.media.sheet import Legend, Sheet, add_legend, label_axes
from rltrack.media.style import palette, shorten, styled


@styled()
def draw_overall(groups: Sequence[Mapping[str, Any]], total: int) -> Figure:
    """Performance profiles, above each method's IQM with its interval, for some of `total`."""
    sheet = Sheet([1, 1], f"The best {len(groups)} of {total:,}" if len(groups) < total else "")
    profiles, estimates = sheet.panels
    legend: Legend = {}
    for row, (group, color) in enumerate(zip(groups, palette(len(groups)), strict=True)):
        levels, share, low, high = (
            group["profile"][key] for key in ("thresholds", "share", "low", "high")
        )
        profiles.fill_between(levels, low, high, step="post", color=color, alpha=0.15, linewidth=0)
        [line] = profiles.step(levels, share, where="post", color=color)
        legend[line] = group["name"]
        if group["iqm_interval"]:
            estimates.hlines(-row, *group["iqm_interval"], color=color, linewidth=9, alpha=0.45)
        estimates.plot(group["iqm"], -row, "o", color=color)
        name, place = shorten(group["name"], 45), estimates.get_yaxis_transform()
        estimates.annotate(name, (0, -row), (5, 7), place, "offset points", fontsize=9)
    label_axes(profiles, "Performance profiles", "Normalized score", "Share of runs above it")
    label_axes(estimates, "IQM, with its 95% interval", "Normalized score", "")
    profiles.set_ylim(-0.02, 1.02)
    estimates.set(yticks=[], ylim=(0.4 - len(groups), 0.6))
    add_legend(profiles, legend)
    return sheet.finish()
