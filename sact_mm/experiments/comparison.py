"""Comparing runs on the same episodes, pair by pair."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sact_mm.errors import UserError
from sact_mm.evaluation.compare import EPISODE_KEYS, OPEN_SET, Result, describe_episodes, read_result, task_label
from sact_mm.evaluation.outcomes import mean_and_ci95
from sact_mm.experiments.runs import INTERVAL_NOTE, group_seeds
from sact_mm.experiments.settings import describe_settings, differing_keys, telling_keys
from sact_mm.utils.tables import markdown_table

HEADER = ("Run", "Accuracy", "Paired difference to the first", "Deviation over seeds", "No shared source")


def _check_paired(first: Result, other: Result) -> None:
    if other["episodes_digest"] != first["episodes_digest"]:
        causes = [f"{key} is {first[key]} and {other[key]}" for key in EPISODE_KEYS if first[key] != other[key]]
        if first["shot"] == other["shot"] and task_label(first) != task_label(other):
            causes.append(f"they are {task_label(first)} and {task_label(other)}")
        if first["data"]["digest"] != other["data"]["digest"]:
            causes.append("the clips differ")
        raise UserError(f"{first['path']} and {other['path']} ran on different episodes: {'; '.join(causes)}.")


def compare(paths: Sequence[str | Path]) -> str:
    """Return a Markdown table of runs, each paired with the first. Seeds of one recipe share a row."""
    results = [read_result(path) for path in paths]
    for other in results[1:]:
        _check_paired(results[0], other)
    groups, areas = group_seeds(results), OPEN_SET if results[0].get("open_set") else {}
    rows, notes = [], [f"{describe_episodes(results[0])}.", INTERVAL_NOTE]
    for group in groups:
        label, remarks = group.first["name"], group.doubts()
        namesakes = [other.settings for other in groups if other.marked(other.first["name"]) == group.marked(label)]
        if len(namesakes) > 1:
            label += f" ({group.first['path']})"
            if keys := telling_keys(namesakes, differing_keys(namesakes)):
                remarks.insert(0, describe_settings(group.settings, keys))
        if remarks:
            notes.append(f"{group.marked(label)}: {'; '.join(remarks)}.")
        paired = mean_and_ci95(group.per_episode() - groups[0].per_episode())
        difference = "-" if group is groups[0] else "{:+.2f} ± {:.2f}".format(*paired)
        parts = [run["unshared"] for run in group.runs]
        unshared = f"{np.mean([part['accuracy'] for part in parts]):.2f}" if all(parts) else "-"
        rows.append(
            [group.marked(label), group.cell(), difference, group.seeds_cell(), unshared, *map(group.cell, areas)]
        )
    return markdown_table([*HEADER, *areas.values()], rows, notes)
