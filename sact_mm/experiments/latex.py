"""A paper's table in LaTeX, narrow enough to go across a two-column page."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from sact_mm.utils.tables import latex_text

SIGNATURE = "% Written by `sact table`."
# With more columns of figures than this, an interval goes under its figure: five data sets at two shots then fit.
MOST_WIDE_COLUMNS = 6
# A longer label is wrapped. A character is about half an em wide.
LABEL_CHARACTERS = 24


class Figure(NamedTuple):
    """One cell.

    Attributes:
        deviation: Over the training ``seeds``, if there are several.
        best: Whether no comparable figure of its column is higher.
    """

    mean: float
    ci95: float
    deviation: float | None
    seeds: int
    best: bool

    @property
    def seeds_text(self) -> str:
        return "" if self.deviation is None else f"sd {self.deviation:.1f}, n={self.seeds}"


class Line(NamedTuple):
    """One row of a table's body."""

    method: str
    backbone: str
    tuning: str
    figures: list[Figure | None]
    costs: list[str]


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _figure(figure: Figure | None, narrow: bool) -> str:
    if figure is None:
        return "--"
    mean = rf"\textbf{{{figure.mean:.1f}}}" if figure.best else f"{figure.mean:.1f}"
    interval = rf"{{\scriptsize$\pm${figure.ci95:.1f}}}"
    lines = [mean, interval] if narrow else [rf"{mean}\,{interval}"]
    if figure.seeds_text:
        parts = figure.seeds_text.split(", ") if narrow else [figure.seeds_text]
        lines += [rf"{{\tiny {part}}}" for part in parts]
    return lines[0] if len(lines) == 1 else r"\begin{tabular}[t]{@{}c@{}}" + r"\\[-2pt]".join(lines) + r"\end{tabular}"


def _label(text: str) -> str:
    if len(text) <= LABEL_CHARACTERS:
        return latex_text(text)
    characters = max(LABEL_CHARACTERS, *map(len, text.split()))
    return rf"\parbox[t]{{{characters / 2}em}}{{\raggedright {latex_text(text)}\strut}}"


def _head(headings: Sequence[Sequence[str]]) -> list[str]:
    """Set each column's titles from the top down. Neighbours share a title if they share all that are above it."""
    depth, rows = max(map(len, headings)), []
    padded = [[*[""] * (depth - len(titles)), *titles] for titles in headings]
    for level in range(depth - 1):
        cells, rules, start = [], [], 1
        for above, same in groupby(titles[: level + 1] for titles in padded):
            width = len(list(same))
            cells.append(rf"\multicolumn{{{width}}}{{c}}{{{latex_text(above[-1])}}}")
            if above[-1]:
                rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
            start += width
        rows += [_row(cells), " ".join(rules)]
    return [*rows, _row([latex_text(titles[-1]) for titles in padded])]


def latex_page_table(headings: Sequence[Sequence[str]], lines: Sequence[Line], notes: Sequence[str]) -> str:
    """Lay out a ``tabular`` with its notes. A backbone heads its rows, and what is still too wide is scaled down.

    Args:
        headings: For each column of figures and costs, its titles from the top down.
    """
    narrow, body = len(lines[0].figures) > MOST_WIDE_COLUMNS, []
    for backbone in dict.fromkeys((line.backbone, line.tuning) for line in lines):
        title = rf"\multicolumn{{{1 + len(headings)}}}{{@{{}}l}}{{\textit{{{latex_text(', '.join(backbone))}}}}}"
        body += [r"\midrule", _row([title])]
        for line in lines:
            if (line.backbone, line.tuning) == backbone:
                figures = [_figure(figure, narrow) for figure in line.figures]
                body.append(
                    _row([_label(line.method), *figures, *map(latex_text, line.costs)]) + r" \addlinespace[2pt]"
                )
    return "\n".join(
        [
            rf"{SIGNATURE} It needs \usepackage{{booktabs}}, and \usepackage{{graphicx}} if it has to be scaled down.",
            r"\begingroup\footnotesize\setlength{\tabcolsep}{3pt}\sbox0{%",
            rf"\begin{{tabular}}{{@{{}}l{'c' * len(headings)}@{{}}}}",
            r"\toprule",
            *_head([["Method"], *headings]),
            *body,
            r"\bottomrule",
            r"\end{tabular}}%",
            r"\noindent\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi",
            r"\par\smallskip\raggedright",
            *(rf"{latex_text(note)}\par" for note in notes),
            "\\endgroup\n",
        ]
    )
