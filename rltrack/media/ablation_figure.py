"""The figure of an ablation."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from rltrack.media.sheet import WIDTH
from rltrack.media.style import INK, MUTED, palette, shorten, styled
from rltrack.media.text import cell


@styled()
def draw_effects(effects: Sequence[Mapping[str, Any]], objective: str) -> Figure:
    """A row for each tuned value. It is gray where its interval includes no effect at all."""
    figure = Figure(figsize=(WIDTH, 1.1 + 0.45 * len(effects)), dpi=250, layout="constrained")
    axes = figure.add_subplot(xlabel=f"Effect on {shorten(objective, 30)} (95% interval)")
    figure.suptitle("What each tuned value is worth")
    axes.axvline(0, color=INK, linewidth=0.8)
    for row, one in enumerate(effects):
        if one["failure"]:
            place = axes.get_yaxis_transform()
            axes.text(0.02, row, "Fails without it", transform=place, va="center", color=INK)
            continue
        low, high = one["interval"]
        color = MUTED if low <= 0 <= high else palette(1)[0]
        axes.plot([low, high], [row, row], color=color, linewidth=2)
        axes.plot(one["effect"], row, "o", color=color)
    labels = [
        f"{shorten(one['key'], 28)}\n{shorten(cell(one['untuned']), 12)} → "
        f"{shorten(cell(one['tuned']), 12)}"
        for one in effects
    ]
    axes.set_yticks(range(len(effects)), labels)
    axes.set_ylim(len(effects) - 0.5, -0.5)
    axes.yaxis.grid(False)
    return figure
