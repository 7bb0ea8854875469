"""The picture of what happened inside episodes."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from rltrack.media.figures import Panel, draw_panel
from rltrack.media.layout import (
    MUTED,
    Legend,
    Sheet,
    add_legend,
    count_along_x,
    in_pairs,
    label_axes,
    one_each,
    palette,
    styled,
)
from rltrack.text import cell, count

_MOST_OF_A_KIND = 12
_MOST_WIDE = 4
_MOST_COLORED = 5
_MOST_DRAWN = 50
_FAINT: dict[str, Any] = {"color": MUTED, "linewidth": 0.6, "alpha": 0.5, "zorder": 1.9}


@styled()
def draw_trace(title: str, trace: pd.DataFrame, returns: Panel | None = None) -> Figure:
    """The reward, the actions and `info` at each step; and the observation, if there is room."""
    actions, infos, observed = (
        [name for name in trace if name.startswith(kind)] for kind in ("action", "info", "obs")
    )
    names = ["reward", *actions[:_MOST_OF_A_KIND], *infos[:_MOST_OF_A_KIND]]
    left_out = 1 + len(actions) + len(infos) - len(names)
    notes = [f"Only the trace has {count(left_out, 'more column')}"] if left_out else []
    names += observed if len(names) + len(observed) <= _MOST_OF_A_KIND else []
    rows = [1] * len(names) if len(names) <= _MOST_WIDE else [1, *in_pairs(len(names) - 1)]
    sheet = Sheet([1] * bool(returns) + rows, title, dpi=170)
    if returns:
        draw_panel(sheet.panels[0], returns)

    by_agent = trace.groupby(["episode", *trace.columns.intersection(["agent"])])["reward"].sum()
    scores = by_agent.groupby("episode").mean()
    worst_first = scores.sort_values(kind="stable").index
    colored = worst_first if len(worst_first) <= _MOST_COLORED else worst_first[[0, -1]]
    colors = dict(zip(colored, palette(len(colored)), strict=True))
    others = [number for number in trace["episode"].unique() if number not in colors][:_MOST_DRAWN]
    legend: Legend = {}
    panels = sheet.panels[bool(returns) :]
    for number in [*colored, *others]:
        steps = trace[trace["episode"] == number]
        agents = [own for _, own in steps.groupby("agent")] if "agent" in steps else [steps]
        label = f"Episode {number}, return {cell(float(scores[number]))}"
        look: dict[str, Any] = (
            {"color": colors[number], "linewidth": 1.2} if number in colors else _FAINT
        )
        for axes, name in zip(panels, names, strict=True):
            for own in agents:
                values = own[name].astype(float)
                dots = "." if values.count() < max(len(values), 2) else ""  # or gaps would hide it
                [line] = axes.step(own["step"], values, where="mid", marker=dots, **look)
        legend[line] = label if number in colors else count(len(others), "other episode")
    for axes, name in zip(panels, names, strict=True):
        label_axes(axes, cell(name), "Step" if axes in panels[-rows[-1] :] else "", "")
        count_along_x(axes)
    add_legend(panels[-1], one_each(legend), notes)
    return sheet.finish()
