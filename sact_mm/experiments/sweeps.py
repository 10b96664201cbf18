"""Lining up results by their number of shots or ways."""

from collections.abc import Sequence

from sact_mm.errors import UserError
from sact_mm.evaluation.compare import Result
from sact_mm.evaluation.outcomes import mean_and_ci95
from sact_mm.experiments.paper import plan_columns, plan_rows

Points = dict[int, tuple[float, float]]


def accuracy_over(results: Sequence[Result], axis: str) -> dict[str, dict[str, Points]]:
    """Return the accuracy and its interval by ``shots`` or ``ways``, for each data set and each row of their table."""
    varied, fixed = ("shot", "way") if axis == "shots" else ("way", "shot")
    results = [result for result in results if not result.get("class_shots")]  # They have no one shot.
    columns = plan_columns(results)
    panels: dict[str, dict[str, Points]] = {}
    for row in plan_rows(results, columns):
        label = f"{row.method}; {row.backbone}, {row.tuning}"
        if row.marks:
            label += f", with {', '.join(row.marks)}"
        for column in (column for column in columns if column.digest in row.cells):
            runs = row.cells[column.digest]
            title = f"{column.data}, {runs.first[fixed]}-{fixed}{', open set' if column.open_set else ''}"
            points, size = panels.setdefault(title, {}).setdefault(label, {}), runs.first[varied]
            if size in points:
                raise UserError(
                    f"{label} has two {size}-{varied} results on {title}, such as {runs.first['path']}. "
                    "Give only the results to draw."
                )
            points[size] = mean_and_ci95(runs.per_episode())
    swept = {title: lines for title, lines in panels.items() if len(set().union(*lines.values())) > 1}
    if not swept:
        raise UserError(f"No data set was tested at two numbers of {axis}. `sact grid --{axis}` runs such tests.")
    return swept
