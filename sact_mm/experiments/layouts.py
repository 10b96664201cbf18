"""Writing a paper's table as Markdown, CSV or LaTeX."""

from collections.abc import Callable, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

from sact_mm.errors import UserError
from sact_mm.evaluation.compare import OPEN_SET, Result, marks, other_data
from sact_mm.evaluation.outcomes import mean_and_ci95
from sact_mm.experiments.latex import SIGNATURE, Figure, Line, latex_page_table
from sact_mm.experiments.paper import Column, Row
from sact_mm.experiments.runs import INTERVAL_NOTE, Seeds
from sact_mm.utils.tables import csv_table, markdown_table

LABELS = ("Method", "Backbone", "Tuning")
COSTS = ("Params (M)", "GFLOPs, clip", "GFLOPs, matching")
LATEX_COSTS = (["Params", "(M)"], ["GFLOPs", "clip"], ["GFLOPs", "match"])
# A format's suffix, and how its files begin.
FORMATS = {
    "markdown": (".md", "| Method | Backbone | Tuning |"),
    "csv": (".csv", "\ufeffmethod,backbone,tuning,"),
    "latex": (".tex", SIGNATURE),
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


def _cost(value: int | None, unit: float) -> str:
    if value is None:
        return "-"
    scaled = value / unit
    return f"{scaled:.1f}" if scaled >= 1 else f"{scaled:.2g}" if scaled >= 1e-3 or not value else "<0.001"


def _figures(column: Column) -> dict[str, str]:
    """Map the figures that a set of episodes gives to their headings."""
    return {"accuracy": "Acc.", **OPEN_SET} if column.open_set else {"accuracy": ""}


def _cell(row: Row, rows: Sequence[Row], column: Column, figure: str) -> Figure | None:
    """Only results with the same marks compete for the best figure, and one that has no rival is not the best."""
    if (runs := row.cells.get(column.digest)) is None:
        return None
    in_column = [other.cells[column.digest] for other in rows if column.digest in other.cells]
    rivals = [other for other in in_column if marks(other.first) == marks(runs.first)]
    mean, ci95 = mean_and_ci95(runs.per_episode(figure))
    highest = max(float(other.per_episode(figure).mean()) for other in rivals)
    best = len(rivals) > 1 and round(mean, 1) == round(highest, 1)
    return Figure(mean, ci95, runs.deviation(figure), len(runs.runs), best)


def _lines(rows: Sequence[Row], columns: Sequence[Column], count: Counter | None) -> tuple[list[Line], list[str]]:
    """Return the table's body, and the notes that go under it."""
    letters: dict[str, str] = {}
    body, (way, shot, query) = [], max(_size(runs) for row in rows for runs in row.cells.values())
    for row in rows:
        remarks, cost_cells = row.remarks, []
        figures = [_cell(row, rows, column, figure) for column in columns for figure in _figures(column)]
        if count:
            size = {"way": way, "shot": shot, "class_shots": None, "query": query}
            costs = count({**next(iter(row.cells.values())).first, **size})
            cost_cells = [_cost(costs.parameters, 1e6), _cost(costs.clip, 1e9), _cost(costs.matching, 1e9)]
            remarks += filter(None, [costs.doubt])
        for remark in remarks:
            letters.setdefault(remark, ascii_lowercase[len(letters) % 26] * (1 + len(letters) // 26))
        label = row.method
        if row.marks:
            label += f", with {', '.join(row.marks)}"
        if remarks:
            label += f" ({', '.join(letters[remark] for remark in remarks)})"
        body.append(Line(label, row.backbone, row.tuning, figures, cost_cells))
    notes = [f"Accuracy in percent. {INTERVAL_NOTE}"]
    if any(len(runs.runs) > 1 for row in rows for runs in row.cells.values()):
        notes.append("sd is the deviation over n training seeds.")
    if any(column.open_set for column in columns):
        notes.append("In an open set, accuracy is that of the known queries, and the areas are those of the top logit.")
    if count:
        notes.append(
            "GFLOPs count a multiply-add as two: to embed one clip, and to match the embeddings of a "
            f"{way}-way {shot}-shot episode with {way * query} queries."
        )
    for note in dict.fromkeys(column.note for column in columns):
        titles = [f"{column.data} {column.task}" for column in columns if column.note == note]
        notes.append(f"{'Each column' if len(titles) == len(columns) else ', '.join(titles)}: {note}.")
    return body, notes + [f"({letter}) For this row, {remark.removesuffix('.')}." for remark, letter in letters.items()]


def _size(runs: Seeds) -> tuple[int, int, int]:
    return runs.first["way"], runs.first["shot"], runs.first["query"]


def _rounded(*figures: float | None) -> list[float | None]:
    return [None if figure is None else round(figure, 4) for figure in figures]


def _csv(rows: Sequence[Row], columns: Sequence[Column], count: Counter | None) -> str:
    """Give each cell a line of plain numbers, which a spreadsheet can pivot."""
    header = [*map(str.lower, LABELS), "data", "way", "shot", "query", "episodes", "episode_seed", "accuracy", "ci95"]
    header += ["seeds", "seed_deviation"]
    if count:
        header += ["parameters", "clip_flops", "matching_flops"]
    header += ["marks", "notes", "class_shots", "other_training_data", "shared_classes"]
    header += [name for figure in OPEN_SET for name in (figure, f"{figure}_ci95")]
    lines = []
    for row in rows:
        for column in (column for column in columns if column.digest in row.cells):
            runs = row.cells[column.digest]
            result, costs = runs.first, count(runs.first) if count else Costs()
            line = [*row[:3], column.data, *_size(runs), result["episodes"], result["seed"]]
            line += _rounded(*mean_and_ci95(runs.per_episode()), len(runs.runs), runs.deviation())
            if count:
                line += costs[:3]
            line += ["; ".join(marks(result)), "; ".join(filter(None, [column.note, *row.remarks, costs.doubt]))]
            seen = result.get("seen_classes")
            line += [" ".join(map(str, result.get("class_shots") or [])), "; ".join(other_data(result))]
            line.append(None if seen is None else len(seen))
            for figure in OPEN_SET:
                line += _rounded(*mean_and_ci95(runs.per_episode(figure))) if column.open_set else [None, None]
            lines.append(line)
    return csv_table(header, lines)


def _markdown_cell(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    return f"{figure.mean:.1f} ± {figure.ci95:.1f}" + (f" ({figure.seeds_text})" if figure.seeds_text else "")


def lay_out(rows: Sequence[Row], columns: Sequence[Column], kind: str, count: Counter | None) -> str:
    """Return the text of a file in one of ``FORMATS``, with costs if there is a way to ``count`` them."""
    if kind == "csv":
        return _csv(rows, columns, count)
    lines, notes = _lines(rows, columns, count)
    headings = [
        list(filter(None, [each.data, each.task, name])) for each in columns for name in _figures(each).values()
    ]
    if kind == "markdown":
        body = [[*line[:3], *map(_markdown_cell, line.figures), *line.costs] for line in lines]
        return markdown_table([*LABELS, *map(" ".join, headings), *(COSTS if count else ())], body, notes) + "\n"
    if any(figure and figure.best for line in lines for figure in line.figures):
        notes[0] += " Bold is the best of a column, among results under the same conditions."
    return latex_page_table([*headings, *(LATEX_COSTS if count else ())], lines, notes)
