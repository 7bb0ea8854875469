"""The look that all figures share, and laying them out in panels with their legends."""

import colorsys
import textwrap
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import matplotlib as mpl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, blended_transform_factory

Color = tuple[float, float, float]

INK: Color = (0.25, 0.25, 0.25)
MUTED: Color = (0.62, 0.62, 0.62)

# In an order that keeps neighbours apart, also for colorblind readers.
_COLORS = ("#0173b2", "#de8f05", "#029e73", "#cc78bc", "#882255", "#56b4e9", "#332288", "#949494")
# DejaVu Sans ships with matplotlib, but has no Chinese, Japanese or Korean.
_EAST_ASIAN_FONTS = {
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"),
    *("Arial Unicode MS", "Hiragino Sans GB", "Microsoft YaHei", "Malgun Gothic"),
}

_STYLE: dict[Any, Any] = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], "0.15"),
    **dict.fromkeys(["figure.facecolor", "axes.facecolor", "patch.edgecolor"], "white"),
    "font.size": 9.6,
    "font.family": ["DejaVu Sans", *sorted(_EAST_ASIAN_FONTS.intersection(get_font_names()))],
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 5),
    "axes.axisbelow": True,
    "axes.edgecolor": "0.8",
    "axes.grid": True,
    "axes.labelsize": 9.6,
    "axes.linewidth": 1,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "axes.titley": 1.0,  # spares matplotlib a search for overlaps
    "grid.color": "0.91",
    "figure.titlesize": 12,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.bottom": False,
    "ytick.left": False,
    "legend.fontsize": 9,
    "legend.title_fontsize": 9,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.8,
    "lines.solid_capstyle": "round",
    "patch.force_edgecolor": True,
    "patch.linewidth": 0.8,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "rltrack",
}
_style_lock = threading.RLock()


@contextmanager
def styled() -> Iterator[None]:
    """Apply the style for a while. matplotlib's settings are global, so threads take turns."""
    with _style_lock, mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not sup")
        yield


def palette(count: int) -> list[Color]:
    if count <= len(_COLORS):
        return [to_rgb(color) for color in _COLORS[:count]]
    # Neighbouring hues differ in brightness too.
    return [colorsys.hsv_to_rgb(n / count, 0.75, 0.6 if n % 2 else 0.85) for n in range(count)]


def count_along_x(axes: Axes) -> None:
    """Put ticks on whole numbers only."""
    locator = axes.xaxis.get_major_locator()
    assert isinstance(locator, MaxNLocator)
    locator.set_params(integer=True, min_n_ticks=1)


def say_empty(axes: Axes, message: str = "No data") -> None:
    axes.text(0.5, 0.5, message, transform=axes.transAxes, ha="center", va="center", color=MUTED)
    axes.set(xticks=[], yticks=[])


def shorten(text: str, width: int) -> str:
    """Drop the middle of a long text, since names tend to differ at their ends."""
    if len(text) <= width:
        return text
    return f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


Legend: TypeAlias = dict[Artist | tuple[Artist, ...], str]

WIDTH = 4.8
"""In inches. Shrunk to a phone's 390 pixels, its 9-point text is still 10 pixels high."""

# Fixed margins, in inches, spare the second rendering that a layout engine needs.
_LEFT, _RIGHT, _BOTTOM, _TOP, _HEADING = 0.72, 0.2, 0.5, 0.38, 0.3
_LETTERS_PER_INCH = 13


class Sheet:
    """`rows` says how many panels each row has. Draw on `panels`, then call `finish`."""

    def __init__(self, rows: Sequence[int] = (1,), heading: str = "", dpi: int = 250) -> None:
        self._figure = Figure(figsize=(WIDTH, 1), dpi=dpi, facecolor="white")
        self._heading = shorten(heading, int(10 * WIDTH))
        self._rows = [[self._figure.add_axes((0, 0, 1, 1)) for _ in range(n)] for n in rows]
        self.panels = [axes for row in self._rows for axes in row]
        self._is_tall = len(rows) == 1
        self._arrange()
        for axes in self.panels:
            panel_width, panel_height = _inches(axes)
            space_ticks(axes)
            # Placing the labels here spares measuring every tick label.
            axes.xaxis.set_label_coords(0.5, -0.28 / panel_height)
            axes.yaxis.set_label_coords(-0.53 / panel_width, 0.5)

    def finish(self) -> Figure:
        self._arrange()
        if self._heading:
            self._figure.suptitle(self._heading, y=1 - 0.1 / self._figure.get_figheight())
        return self._figure

    def _arrange(self) -> None:
        boxes, height = {}, 0.0
        for row in reversed(self._rows):
            cell_width = WIDTH / len(row)
            panel_height = 1.0 if cell_width < WIDTH else 2.2 if self._is_tall else 1.7
            has_x_label = any(axes.get_xlabel() for axes in row)
            height += max(map(_legend_height, row)) + _BOTTOM - (0 if has_x_label else 0.2)
            for column, axes in enumerate(row):
                left, width = column * cell_width + _LEFT, cell_width - _LEFT - _RIGHT
                boxes[axes] = left / WIDTH, height, width / WIDTH, panel_height
            height += panel_height + (_TOP if any(axes.get_title() for axes in row) else 0.15)
        height += _HEADING if self._heading else 0
        self._figure.set_figheight(height)
        for axes, (left, bottom, width, panel_height) in boxes.items():
            axes.set_position((left, bottom / height, width, panel_height / height))


def in_pairs(count: int) -> list[int]:
    """Rows for small panels. An odd one out comes first, and is wide."""
    return [1] * (count % 2) + [2] * (count // 2)


def space_ticks(axes: Axes) -> None:
    width, height = _inches(axes)
    for axis, room in ((axes.xaxis, 1.6 * width), (axes.yaxis, 3 * height)):
        axis.set_major_locator(MaxNLocator(min(round(room) + 1, 6), steps=[1, 2, 5, 10]))


def label_axes(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    width, height = _inches(axes)
    letters = int(_LETTERS_PER_INCH * (width + 2 * _RIGHT))
    if len(title.strip()) <= 0.85 * letters:
        axes.set_title(title)
    else:  # two smaller lines, since its end may be what tells it from the next panel
        half = textwrap.wrap(title, letters)[0]
        rest = shorten(title.removeprefix(half).strip(), letters)
        axes.set_title(f"{half}\n{rest}".strip(), fontsize=9, pad=3)
    axes.set_xlabel(shorten(x_label, letters))
    axes.set_ylabel(shorten(y_label, int(_LETTERS_PER_INCH * (height + _BOTTOM))))


def one_each(entries: Legend) -> Legend:
    """Of the entries that share a label, one."""
    return {mark: label for label, mark in {label: one for one, label in entries.items()}.items()}


def add_legend(axes: Axes, entries: Legend, notes: Sequence[str] = ()) -> None:
    """The notes are lines of text above the entries."""
    # Centered on the sheet, of which a small panel has only half.
    below = ScaledTranslation(0, -_BOTTOM, axes.figure.dpi_scale_trans)
    across = blended_transform_factory(axes.figure.dpi_scale_trans, axes.transAxes + below)
    place = {"loc": "upper center", "bbox_to_anchor": (WIDTH / 2, 0), "bbox_transform": across}
    _add_legend(axes, entries, notes, WIDTH, place)


def add_figure_legend(figure: Figure, entries: Legend, notes: Sequence[str] = ()) -> None:
    """One for all the panels of a figure that has a constrained layout."""
    _add_legend(figure, entries, notes, figure.get_figwidth(), {"loc": "outside lower center"})


def _add_legend(
    owner: Axes | Figure, entries: Legend, notes: Sequence[str], width: float, place: dict[str, Any]
) -> None:
    if not entries:
        return
    letters = int(_LETTERS_PER_INCH * width)
    labels = [textwrap.fill(label, letters - 6) for label in entries.values()]
    fits_one_row = sum(len(label) + 5 for label in labels) <= letters
    legend = owner.legend(
        list(entries),  # type: ignore[arg-type]  # a tuple of artists makes one swatch
        [""] * len(entries),  # matplotlib skips labels that begin with an underscore
        title="\n".join(textwrap.fill(note, letters) for note in notes) or None,
        ncols=len(labels) if fits_one_row else max(letters // (max(map(len, labels)) + 5), 1),
        **place,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def _inches(axes: Axes) -> tuple[float, float]:
    return axes.bbox.width / axes.figure.dpi, axes.bbox.height / axes.figure.dpi


def _legend_height(axes: Axes) -> float:
    legend = axes.get_legend()
    return legend.get_window_extent().height / axes.figure.dpi + 0.05 if legend else 0
