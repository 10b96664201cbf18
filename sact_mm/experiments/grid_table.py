"""A grid's own table: each cell's figures, time and memory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sact_mm.evaluation.compare import OPEN_SET, data_label, describe_episodes, other_data, read_result, shot_label
from sact_mm.experiments import reuse
from sact_mm.experiments.cells import Cell
from sact_mm.experiments.runs import Seeds, group_seeds
from sact_mm.experiments.settings import describe_settings, differing_keys, telling_keys
from sact_mm.utils.tables import markdown_table

SIGNATURE = b"| Backbone | Mode | Head |"


def _row(cell: Cell, group: Seeds, head: str) -> dict[str, str]:
    """Return every column that a row can have."""
    result, seen = group.first, group.first.get("seen_classes")
    records = [reuse.read_record(Path(run["path"]).parent) for run in group.runs]
    train, test, peak = (np.median([record[key] for record in records]) for key in reuse.COSTS)
    return {
        "Backbone": cell.backbone,
        "Mode": cell.mode,
        "Head": group.marked(head),
        "Trained on": ", ".join(result.get("training_data") or ["-"]),
        "Data": data_label(result),
        "Shared classes": "unknown" if seen is None else str(len(seen)),
        "Way": str(result["way"]),
        "Shot": shot_label(result),
        "Accuracy": group.cell(),
        "Deviation over seeds": group.seeds_cell(),
        **{name: group.cell(figure) if result.get("open_set") else "-" for figure, name in OPEN_SET.items()},
        "Train s": f"{train:.0f}" if cell.trains else "-",
        "Test s": f"{test:.1f}",
        "Peak MiB": f"{peak:.0f}",
    }


def grid_table(cells: Sequence[Cell], folders: Sequence[Sequence[Path]]) -> str:
    """Lay out the results in each cell's folders as Markdown. Columns that would say nothing are left out."""
    rows, notes, results = [], [], []
    for cell, own in zip(cells, folders, strict=True):
        groups = group_seeds([read_result(folder) for folder in own])
        settings = [group.settings for group in groups]
        apart = telling_keys(settings, differing_keys(settings))  # Such as the precision, on another GPU.
        for group in groups:
            head = f"{cell.head} ({describe_settings(group.settings, apart)})" if apart else cell.head
            rows.append(_row(cell, group, head))
            results.append(group.first)
            notes.append(describe_episodes(group.first))
            notes += [f"{cell.name}: {doubt}" for doubt in group.doubts()]
    across_domains = any(map(other_data, results))
    shown = {name: len({row[name] for row in rows}) > 1 for name in ("Data", "Way")}
    shown["Data"] |= across_domains
    shown |= dict.fromkeys(["Trained on", "Shared classes"], across_domains)
    shown |= dict.fromkeys(OPEN_SET.values(), any(result.get("open_set") for result in results))
    columns = [name for name in rows[0] if shown.get(name, True)]
    header = ["Tested on" if name == "Data" and across_domains else name for name in columns]
    return markdown_table(header, [[row[name] for name in columns] for row in rows], dict.fromkeys(notes)) + "\n"
