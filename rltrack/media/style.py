"""The look that all figures share."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.font_manager import get_font_names
from matplotlib.ticker import MaxNLocator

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

_STYLE = {
    **sns.axes_style("whitegrid"),
    **sns.plotting_context("paper"),
    "font.family": ["DejaVu Sans", *sorted(_EAST_ASIAN_FONTS.intersection(get_font_names()))],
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
    "figure.titlesize": 12,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.fontsize": 9,
    "legend.title_fontsize": 9,
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.5,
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
    return list(sns.color_palette(_COLORS if count <= len(_COLORS) else "husl", count))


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
