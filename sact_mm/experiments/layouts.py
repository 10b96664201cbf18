"""Writing a paper's table as Markdown, CSV or LaTeX."""

from collections.abc import Callable, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

from sact_mm.errors import UserError
from sact_mm.evaluation.compare import Result, marks
from sact_mm.evaluation.outcomes import mean_and_ci95
from sact_mm.experiments.paper import Column, Row
from sact_mm.experiments.runs import INTERVAL_NOTE, Seeds
from sact_mm.utils.tables import csv_table, latex_table, latex_text, markdown_table

LABELS = ("Method", "Backbone", "Tuning")
COSTS = ("Params (M)", "GFLOPs, clip", "GFLOPs, matching")
LATEX_START = r"% Written by `sact table`. It needs \usepackage{booktabs}."
# A format's suffix, and how its files begin.
FORMATS = {
    "markdown": (".md", "| Method | Backbone | Tuning |"),
    "csv": (".csv", "\ufeffmethod,backbone,tuning,"),
    "latex": (".tex", LATEX_START),
}


class Costs(NamedTuple):
    """What a model costs; None where that is not known.

    Attributes:
        clip: Operations to embed one clip.
        matching: Operations to score one episode's queries, given the embeddings.
        doubt: Why a figure is missing.
    """

    parameters: int | None = None
    clip: int | None = None
    matching: int | None = None
    doubt: str | None = None


# Given a result, the costs of its model on its episodes.
Counter = Callable[[Result], Costs]


def choose_format(name: str | None, out: Path | None) -> str:
    """Return the format that was named, or that a file's suffix implies."""
    if out is None:
        return name or "markdown"
    fitting = {suffix: each for each, (suffix, _) in FORMATS.items() if name in (None, each)}
    if out.suffix.lower() not in fitting:
        raise UserError(f"--out must end in {' or '.join(fitting)}; got {out}.")
    return fitting[out.suffix.lower()]


def _figure(value: int | None, unit: float) -> str:
    if value is None:
        return "-"
    scaled = value / unit
    return f"{scaled:.1f}" if scaled >= 1 else f"{scaled:.2g}" if scaled >= 1e-3 or not value else "<0.001"


def _cells(rows: Sequence[Row], columns: Sequence[Column], count: Counter | None) -> tuple[list[list[str]], list[str]]:
    """Return the table's body, and the notes that go under it."""
    letters: dict[str, str] = {}
    body, (way, shot, query) = [], max(_size(runs) for row in rows for runs in row.cells.values())
    for row in rows:
        remarks, cells = row.remarks, []
        for column in columns:
            if (runs := row.cells.get(column.digest)) is None:
                cells.append("-")
            else:
                seeds = "" if runs.deviation is None else f" (sd {runs.deviation:.1f}, n={len(runs.runs)})"
                cells.append(runs.accuracy_cell(1) + seeds)
        if count:
            costs = count({**next(iter(row.cells.values())).first, "way": way, "shot": shot, "query": query})
            cells += [_figure(costs.parameters, 1e6), _figure(costs.clip, 1e9), _figure(costs.matching, 1e9)]
            remarks += filter(None, [costs.doubt])
        for remark in remarks:
            letters.setdefault(remark, ascii_lowercase[len(letters) % 26] * (1 + len(letters) // 26))
        label = row.method
        if row.marks:
            label += f", with {', '.join(row.marks)}"
        if remarks:
            label += f" ({', '.join(letters[remark] for remark in remarks)})"
        body.append([label, row.backbone, row.tuning, *cells])
    notes = [f"Accuracy in percent. {INTERVAL_NOTE}"]
    if any(runs.deviation is not None for row in rows for runs in row.cells.values()):
        notes.append("sd is the deviation over n training seeds.")
    if count:
        notes.append(
            "GFLOPs count a multiply-add as two: to embed one clip, and to match the embeddings of a "
            f"{way}-way {shot}-shot episode with {way * query} queries."
        )
    for note in dict.fromkeys(column.note for column in columns):
        titles = [f"{column.data} {column.task}" for column in columns if column.note == note]
        notes.append(f"{'Each column' if len(titles) == len(columns) else ', '.join(titles)}: {note}.")
    return body, notes + [f"({letter}) For this row, {remark}." for remark, letter in letters.items()]


def _size(runs: Seeds) -> tuple[int, int, int]:
    return runs.first["way"], runs.first["shot"], runs.first["query"]


def _csv(rows: Sequence[Row], columns: Sequence[Column], count: Counter | None) -> str:
    """Give each cell a line of plain numbers, which a spreadsheet can pivot."""
    header = [*map(str.lower, LABELS), "data", "way", "shot", "query", "episodes", "episode_seed", "accuracy", "ci95"]
    header += ["seeds", "seed_deviation"]
    if count:
        header += ["parameters", "clip_flops", "matching_flops"]
    header += ["marks", "notes"]
    lines = []
    for row in rows:
        for column in (column for column in columns if column.digest in row.cells):
            runs = row.cells[column.digest]
            costs = count(runs.first) if count else Costs()
            figures = [*mean_and_ci95(runs.per_episode), len(runs.runs), runs.deviation]
            lines.append(
                [
                    *(*row[:3], column.data, *_size(runs), runs.first["episodes"], runs.first["seed"]),
                    *(None if figure is None else round(figure, 4) for figure in figures),
                    *(costs[:3] if count else ()),
                    "; ".join(marks(runs.first)),
                    "; ".join(filter(None, [column.note, *row.remarks, costs.doubt])),
                ]
            )
    return csv_table(header, lines)


def lay_out(rows: Sequence[Row], columns: Sequence[Column], kind: str, count: Counter | None) -> str:
    """Return the text of a file in one of ``FORMATS``, with costs if there is a way to ``count`` them."""
    if kind == "csv":
        return _csv(rows, columns, count)
    (body, notes), costs = _cells(rows, columns, count), COSTS if count else ()
    if kind == "markdown":
        return markdown_table([*LABELS, *(f"{each.data} {each.task}" for each in columns), *costs], body, notes) + "\n"
    spans = [""] * len(LABELS) + [column.data for column in columns] + [""] * len(costs)
    table = latex_table([*LABELS, *(column.task for column in columns), *costs], body, len(LABELS), spans)
    footnotes = "".join(f"{latex_text(note)}\\par\n" for note in notes)
    return f"{LATEX_START}\n{table}\n\\par\\smallskip{{\\footnotesize\\raggedright\n{footnotes}}}\n"
