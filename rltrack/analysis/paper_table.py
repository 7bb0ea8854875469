"""A comparison as the one table of a paper, methods by envs: in Markdown, CSV or LaTeX."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from rltrack.analysis.across_envs import methods_of
from rltrack.analysis.comparison import Comparison
from rltrack.analysis.scores import TRAINING_MARK
from rltrack.analysis.tables import explain_held_out, explain_scores, failures, marks_of, name_best
from rltrack.text import CUT_MARK, csv_text

_LATEX = {
    **{sign: rf"\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # after \\ or a rule, these would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    TRAINING_MARK: r"\dag{}",
    CUT_MARK: r"\ddag{}",
    "`": r"\textasciigrave{}",
}
_GREEK = "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩλΛ"
_PLAIN_IN_LATEX = re.compile(r"[ -~À-ÏÑ-Ýß-ïñ-ýÿćčěłńřśšźżžĆČŁŚŠŹŻŽ–—×°±]")


@dataclass(frozen=True)
class _Grid:
    envs: list[str]
    rows: dict[str, dict[str, dict[str, Any]]]
    """Each method's group, by env."""
    caption: str


def as_markdown(comparison: Comparison) -> str:
    grid = _grid(comparison)
    rule = [":--", *("--:" for _ in grid.envs)]
    header, *body = _cells(grid, _markdown, ("{}", "**{}**"), "{} [{}, {}]", "–")
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *body)]
    return "\n".join([*lines, "", _markdown(grid.caption), ""])


def as_latex(comparison: Comparison) -> str:
    grid = _grid(comparison)
    rows = _cells(
        grid, _latex, ("${}$", r"$\mathbf{{{}}}$"), r"{} {{\scriptsize $[{}, {}]$}}", "--"
    )
    header, *body = (f"    {' & '.join(row)} \\\\" for row in rows)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table}",
            r"  \centering",
            rf"  \caption{{{_latex(grid.caption)}}}",
            rf"  \begin{{tabular}}{{l{'r' * len(grid.envs)}}}",
            *(r"    \toprule", header, r"    \midrule", *body, r"    \bottomrule"),
            r"  \end{tabular}",
            "\\end{table}\n",
        ]
    )


def as_csv(comparison: Comparison) -> str:
    """A row for each method on each env, with unrounded numbers."""
    has_cut_scores = any(group["is_cut"] for group in comparison.data["groups"])
    rows = [
        {"method": method, "env": env, "source": group["name"]}
        | {key: group[key] for key in ("score", "seeds", "mean")}
        | dict(zip(("low", "high"), group["interval"] or (math.nan, math.nan), strict=True))
        | {"iqm": group["iqm"]}
        | ({"is_cut": group["is_cut"]} if has_cut_scores else {})
        for method, groups in _grid(comparison).rows.items()
        for env, group in groups.items()
    ]
    return csv_text(pd.DataFrame(rows))


FORMATS: dict[str, Callable[[Comparison], str]] = {
    ".md": as_markdown,
    ".tex": as_latex,
    ".csv": as_csv,
}


def _grid(comparison: Comparison) -> _Grid:
    sources = [one.source for own in comparison.envs.values() for one in own]
    groups = comparison.data["groups"]
    methods = methods_of(sources)
    places = [(methods[one] if len(comparison.envs) > 1 else one.label, one.env) for one in sources]
    uses = Counter(places)
    rows: dict[str, dict[str, dict[str, Any]]] = {}
    for (name, env), group in zip(places, groups, strict=True):
        # Two runs of one config on one env are one method by their params, but two rows.
        rows.setdefault(name if uses[name, env] == 1 else group["name"], {})[env] = group
    return _Grid(list(comparison.envs), rows, _caption(groups, has_rivals=len(rows) > 1))


def _caption(groups: Sequence[dict[str, Any]], *, has_rivals: bool) -> str:
    least, most = (pick(group["seeds"] for group in groups) for pick in (min, max))
    seeds = f"{least} to {most} seeds" if least < most else f"{most} seed{'s' * (most > 1)}"
    text = f"The mean over {seeds}, with its 95% Student's t interval."
    text += f"{explain_held_out(groups)} {explain_scores(groups)}"
    return f"{text} The {name_best(groups)} mean of each column is bold." if has_rivals else text


def _cells(
    grid: _Grid,
    escape: Callable[[str], str],
    means: tuple[str, str],
    with_interval: str,
    missing: str,
) -> list[list[str]]:
    """`means` formats a plain one and the best. A column's numbers have the same decimals."""
    plain, bold = means
    decimals = {
        env: _decimals([groups[env]["mean"] for groups in grid.rows.values() if env in groups])
        for env in grid.envs
    }

    def estimate(group: dict[str, Any] | None) -> str:
        if not group:
            return missing
        numbers = [group["mean"], *(group["interval"] or ())]
        mean, *bounds = [f"{number:z.{decimals[group['env']]}f}" for number in numbers]
        mark = escape(marks_of(group))
        mean = (bold if group["is_best"] and len(grid.rows) > 1 else plain).format(mean)
        return (with_interval.format(mean, *bounds) if bounds else mean) + mark + failures(group)

    body = [
        [escape(method), *(estimate(groups.get(env)) for env in grid.envs)]
        for method, groups in grid.rows.items()
    ]
    return [["Method", *map(escape, grid.envs)], *body]


def _decimals(means: Sequence[float]) -> int:
    """Three significant digits of the largest, and at least one decimal below a thousand."""
    digits = math.floor(math.log10(max(map(abs, means)) or 1)) + 1
    return 0 if digits > 3 else max(3 - digits, 1)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    def escape(letter: str) -> str:
        if letter in _GREEK:
            name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
            return rf"$\{name.title() if letter.isupper() else name.lower()}$"
        if letter in _LATEX or _PLAIN_IN_LATEX.match(letter):
            return _LATEX.get(letter, letter)
        # pdfLaTeX stops at a letter that it has no font for; XeLaTeX and LuaLaTeX take any.
        return rf"\ifdefined\Umathchar {letter}\else{{[U+{ord(letter):04X}]}}\fi{{}}"

    return re.sub(r"-(?=-)", "-{}", "".join(map(escape, text)))
