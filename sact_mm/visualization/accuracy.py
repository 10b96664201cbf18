"""Accuracy over shots or ways, with a panel for each data set."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from sact_mm.visualization.canvas import canvas, fit
from sact_mm.visualization.curves import PANEL_INCHES, line_look

MOST_PANELS_ACROSS = 3
# More tested values than this would crowd the axis.
MOST_TICKS = 12
# For each panel's title and each method, the accuracy and its 95% interval at each number of shots or ways.
Panels = Mapping[str, Mapping[str, Mapping[int, tuple[float, float]]]]


def draw_accuracy(panels: Panels, axis: str, path: Path) -> None:
    """Draw a line with intervals for each method. A method looks alike in all panels."""
    methods = list(dict.fromkeys(method for lines in panels.values() for method in lines))
    across = min(MOST_PANELS_ACROSS, len(panels))
    down, width = -(-len(panels) // across), PANEL_INCHES * across
    with canvas(path, width, 3.3 * down + 0.25 * len(methods)) as figure:
        for place, (title, lines) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(down, across, place)
            for method, points in lines.items():
                means, intervals = zip(*(points[size] for size in sorted(points)), strict=True)
                look = line_look(methods.index(method))
                axes.errorbar(sorted(points), means, intervals, marker="o", markersize=3, capsize=2, **look)
            sizes = sorted({size for points in lines.values() for size in points})
            axes.set(title=fit(title, PANEL_INCHES - 0.8, 2), xlabel=axis.capitalize(), ylabel="Accuracy (%)")
            if len(sizes) <= MOST_TICKS:
                axes.set_xticks(sizes)
            else:
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.grid(alpha=0.3)
        handles = [Line2D([], [], **line_look(at)) for at in range(len(methods))]
        labels = [fit(method, width - 0.9, 2) for method in methods]
        figure.legend(handles, labels, loc="outside lower center", frameon=False)
