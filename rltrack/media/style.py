"""The look that all figures share."""

import math
import textwrap
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import matplotlib as mpl
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Color = tuple[float, float, float]

INK: Color = (0.25, 0.25, 0.25)
MUTED: Color = (0.62, 0.62, 0.62)

_STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper"),
    "font.family": "DejaVu Sans",  # ships with matplotlib, so figures match on every machine
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 5),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "axes.titley": 1.0,  # spares matplotlib a search for overlaps
    "grid.color": "0.91",
    "legend.fontsize": 8,
    "legend.edgecolor": "none",
    "lines.linewidth": 1.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "rltrack",
}
_style_lock = threading.RLock()

# Fixed margins, in inches, spare the second rendering that a layout engine needs.
_LEFT, _RIGHT, _BOTTOM, _TOP, _HEADING = 0.8, 0.25, 0.55, 0.35, 0.3


@contextmanager
def styled() -> Iterator[None]:
    """Apply the style for a while. matplotlib's settings are global, so threads take turns."""
    with _style_lock, mpl.rc_context(_STYLE):
        yield


def palette(count: int) -> list[Color]:
    """Colors that differ from each other, also to colorblind readers while ten are enough."""
    return list(sns.color_palette("colorblind" if count <= 10 else "husl", count))


def panel_grid(count: int, heading: str = "", dpi: int = 200) -> tuple[Figure, list[Axes]]:
    """A figure of `count` panels, at most three abreast."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    cell_width, cell_height = (6.4, 4.0) if count == 1 else (4.2, 3.0)
    width, height = columns * cell_width, rows * cell_height + (_HEADING if heading else 0)
    figure = Figure(figsize=(width, height), dpi=dpi, facecolor="white")
    if heading:
        figure.suptitle(shorten(heading, int(10 * width)), y=1 - 0.1 / height, fontsize=12)

    panel_width, panel_height = cell_width - _LEFT - _RIGHT, cell_height - _BOTTOM - _TOP
    panels = []
    for index in range(count):
        row, column = divmod(index, columns)
        left, bottom = column * cell_width + _LEFT, (rows - 1 - row) * cell_height + _BOTTOM
        box = (left / width, bottom / height, panel_width / width, panel_height / height)
        axes = figure.add_axes(box)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        # Placing the labels here spares measuring every tick label.
        axes.xaxis.set_label_coords(0.5, -0.3 / panel_height)
        axes.yaxis.set_label_coords(-0.58 / panel_width, 0.5)
        panels.append(axes)
    return figure, panels


def label_axes(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    width, height = axes.bbox.width / axes.figure.dpi, axes.bbox.height / axes.figure.dpi
    if len(title.strip()) <= 11 * width:
        axes.set_title(title)
    else:  # two smaller lines, since its end may be what tells it from the next panel
        half = textwrap.wrap(title, int(15 * width))[0]
        rest = shorten(title.removeprefix(half).strip(), int(15 * width))
        axes.set_title(f"{half}\n{rest}".strip(), fontsize=8, pad=3)
    axes.set_xlabel(shorten(x_label, int(13 * width)))
    axes.set_ylabel(shorten(y_label, int(15 * height)))


def count_along_x(axes: Axes) -> None:
    """Put ticks on whole numbers only."""
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def add_legend(axes: Axes, entries: Mapping[Artist, str]) -> None:
    """A legend, wherever it hides least."""
    if not entries:
        return
    # matplotlib skips labels that begin with an underscore, so the texts are set afterwards.
    legend = axes.legend(list(entries), [""] * len(entries), ncols=math.ceil(len(entries) / 12))
    for text, label in zip(legend.get_texts(), entries.values(), strict=True):
        text.set_text(textwrap.fill(label, 40))


def say_empty(axes: Axes, message: str = "No data") -> None:
    axes.text(0.5, 0.5, message, transform=axes.transAxes, ha="center", va="center", color=MUTED)
    axes.set(xticks=[], yticks=[])


def shorten(text: str, width: int) -> str:
    """Drop the middle of a long text, since names tend to differ at their ends."""
    if len(text) <= width:
        return text
    return f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"
