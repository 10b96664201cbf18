"""Learning curves of several runs in one figure."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from sact_mm.errors import UserError
from sact_mm.visualization.canvas import canvas, fit

TITLES = {"loss": "Training loss", "accuracy": "Validation accuracy (%)"}
STYLES = ("-", "--", ":", "-.")
PANEL_INCHES = 4.5
MOST_MARKERS = 30
# A run's name, and for each scalar its values by episode.
Run = tuple[str, Mapping[str, Mapping[int, float]]]


def line_look(number: int) -> dict[str, Any]:
    """Give each line a colour, and another style once the colours run out."""
    colours = matplotlib.color_sequences["tab10"]
    return {"color": colours[number % len(colours)], "linestyle": STYLES[number // len(colours) % len(STYLES)]}


def draw_curves(runs: Sequence[Run], keys: Sequence[str], path: Path) -> None:
    """Draw a panel for each logged scalar, and a line for each run. A grid cell's seeds share a colour."""
    logged = list(dict.fromkeys(key for _, curves in runs for key in curves))
    if absent := [key for key in keys if key not in logged]:
        raise UserError(f"No run logged {absent[0]!r}. There are: {', '.join(logged)}.")
    keys = keys or [key for key in TITLES if key in logged]
    families: dict[str, list[Run]] = {}
    for run in runs:
        families.setdefault(re.sub(r"[_/-]seed\d+$", "", run[0]), []).append(run)
    width = PANEL_INCHES * len(keys)
    with canvas(path, width, 3.6 + 0.2 * -(-len(families) // len(keys))) as figure:
        panels, handles, labels = figure.subplots(1, len(keys), squeeze=False)[0], [], []
        for at, (name, seeds) in enumerate(families.items()):
            look = line_look(at)
            for axes, key in zip(panels, keys, strict=True):
                for points in (curves[key] for _, curves in seeds if key in curves):
                    marker = "." if len(points) <= MOST_MARKERS else ""
                    axes.plot(list(points), list(points.values()), marker=marker, linewidth=1.2, **look)
            handles.append(Line2D([], [], **look))
            labels.append(fit(f"{name} ({len(seeds)} seeds)" if len(seeds) > 1 else seeds[0][0], PANEL_INCHES - 0.9))
        for axes, key in zip(panels, keys, strict=True):
            axes.set(title=TITLES.get(key, key), xlabel="Training episodes", xlim=(0, None))
            axes.xaxis.set(major_locator=MaxNLocator(6, integer=True), major_formatter=EngFormatter(sep=""))
            axes.grid(alpha=0.3)
        figure.legend(handles, labels, loc="outside lower center", ncols=len(keys), frameon=False)
