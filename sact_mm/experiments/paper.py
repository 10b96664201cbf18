"""A paper's table: methods by data set and shot."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sact_mm.errors import UserError
from sact_mm.evaluation.compare import (
    EPISODE_KEYS,
    Result,
    data_caveats,
    data_label,
    marks,
    other_data,
    read_result,
    task_label,
)
from sact_mm.experiments.labels import model_labels
from sact_mm.experiments.runs import Seeds, group_seeds, training_seed
from sact_mm.experiments.settings import config_settings, describe_settings, differing_keys, run_settings, telling_keys

T = TypeVar("T")


class Column(NamedTuple):
    """One set of episodes."""

    data: str
    task: str
    digest: str
    note: str
    open_set: bool


class Row(NamedTuple):
    """One method. ``cells`` maps a column's digest to the runs on its episodes."""

    method: str
    backbone: str
    tuning: str
    cells: dict[str, Seeds]

    @property
    def marks(self) -> list[str]:
        return list(dict.fromkeys(mark for cell in self.cells.values() for mark in marks(cell.first)))

    @property
    def remarks(self) -> list[str]:
        """Say what could not be checked, which classes were shared, and what differs along the row."""
        cells = list(self.cells.values())
        found = list(dict.fromkeys(doubt for cell in cells for doubt in cell.doubts()))
        for result in (cell.first for cell in cells if cell.first.get("seen_classes")):
            shared = f"training had {len(result['seen_classes'])} of the test classes of {data_label(result)}"
            if shared not in found:
                found.append(shared)
        for key in differing_keys([cell.settings for cell in cells]):
            # Each data set may have files of its own, but one file should have one content.
            contents = {cell.settings[key] for cell in cells if key.startswith("files.") and key in cell.settings}
            if key.startswith("model.") or key in ("code", "backbone_weights") or len(contents) > 1:
                values = (describe_settings(cell.settings, [key]).partition("=")[2] for cell in cells)
                found.append(f"{key} differs along the row ({', '.join(values)})")
        return found


def _gather(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(repr(key(item)), []).append(item)
    return list(groups.values())


def _folder_results(folder: Path) -> list[Result]:
    """Read a folder's result, and the earlier ones of the same weights and code that it does not replace."""
    latest = read_result(folder)
    numbered = {int(path.name.split(".")[1]): path for path in folder.glob("results.*.json") if _is_kept(path)}
    earlier = (read_result(numbered[number]) for number in sorted(numbered, reverse=True))

    def weights(result: Result) -> Any:
        return (result["checkpoint"] or {}).get("sha256"), result.get("backbone_weights"), result.get("code")

    def question(result: Result) -> Any:
        """A test replaces an earlier one only on the same data, at the same shot and under the same model settings."""
        model = sorted(config_settings(result["config"], ["model"]).items())
        return data_label(result), result["data"]["split"], _task(result), model

    same = [latest, *(result for result in earlier if weights(result) == weights(latest))]
    return [each[0] for each in _gather(same, question)]


def _is_kept(path: Path) -> bool:
    return path.name.removeprefix("results.").removesuffix(".json").isdecimal()


def _task(result: Result) -> tuple[int, int, str]:
    return result["way"], result["shot"], task_label(result)


def find_results(paths: Sequence[str | Path]) -> list[Result]:
    """Read files, and the results anywhere below folders. Hidden folders are passed over, and a repeat counts once."""
    results = []
    for path in map(Path, paths):
        found = [] if path.is_dir() else [read_result(path)]
        for folder, inner, _ in os.walk(path):
            # The search follows no link that could lead back, but a run's folder may itself be a link.
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            links = [Path(folder, name) for name in inner if Path(folder, name).is_symlink()]
            for each in [Path(folder), *links]:
                if (each / "results.json").is_file():
                    found += _folder_results(each)
        if not found:
            raise UserError(f"There is no results.json in or below {path}. `sact test` writes one.")
        results += found

    def identity(result: Result) -> Any:
        return sorted(run_settings(result).items()), training_seed(result), result["per_episode"]

    return [repeats[0] for repeats in _gather(results, identity)]


def plan_columns(results: Sequence[Result]) -> list[Column]:
    """Give each set of episodes a column: data sets in the order met, and within each by way and shot."""
    firsts = [same[0] for same in _gather(results, lambda result: result["episodes_digest"])]
    ways, columns = {result["way"] for result in firsts}, []
    for on_data in _gather(firsts, lambda result: (data_label(result), result["data"]["split"])):
        for rivals in _gather(sorted(on_data, key=_task), _task):
            facts = [{**{key: each[key] for key in EPISODE_KEYS}, "clips": each["data"]["digest"]} for each in rivals]
            keys = telling_keys(facts, differing_keys(facts))
            for result, own in zip(rivals, facts, strict=True):
                title, task = data_label(result), task_label(result)
                if result["data"]["split"] != "test":
                    title += f" {result['data']['split']}"
                if result["data"]["complete"] is False:
                    title += " (incomplete)"
                if len(ways) > 1:
                    task = f"{result['way']}-way {task}"
                if keys:
                    task += f" ({describe_settings(own, keys)})"
                note = "; ".join([f"{result['way']}-way, {result['episodes']} episodes", *data_caveats(result)])
                columns.append(Column(title, task, result["episodes_digest"], note, bool(result.get("open_set"))))
    return columns


def _split_family(family: list[Seeds], order: Sequence[str]) -> list[Row]:
    """Make rows of runs that have the same labels.

    A recipe may change from one data set to the next. But whatever differs between two runs on the same episodes
    is a variant, and so is a model setting that differs between configs named for different methods.
    """
    keys: dict[str, None] = {}
    for one, other in combinations(family, 2):
        differing = differing_keys([one.settings, other.settings])
        if one.first["episodes_digest"] == other.first["episodes_digest"]:
            keys.update(dict.fromkeys(telling_keys([one.settings, other.settings], differing)))
            keys.update(dict.fromkeys(key for key in differing if key.startswith("model.")))
        elif one.first["name"].partition("_")[0] != other.first["name"].partition("_")[0]:
            keys.update(dict.fromkeys(key for key in differing if key.startswith("model.")))
    shown = telling_keys([group.settings for group in family], keys)
    method, backbone, tuning = model_labels(family[0].first)
    rows = []
    for variant in _gather(family, lambda group: [group.settings.get(key) for key in shown]):
        variant.sort(key=lambda group: order.index(group.first["episodes_digest"]))
        label = f"{method} ({describe_settings(variant[0].settings, shown, short=True)})" if shown else method
        cells: dict[str, Seeds] = {}
        for group in variant:
            digest = group.first["episodes_digest"]
            if cells.setdefault(digest, group) is not group:  # One seed, run twice, with two outcomes.
                rows.append(Row(f"{label} ({group.first['path']})", backbone, tuning, {digest: group}))
        rows.append(Row(label, backbone, tuning, cells))
    return rows


def plan_rows(results: Sequence[Result], columns: Sequence[Column]) -> list[Row]:
    """Give each method a row, backbone by backbone."""

    def labels(group: Seeds) -> Any:
        result = group.first
        flags = [bool(result.get(key)) for key in ("untrained", "uses_names", "transductive", "seen_classes")]
        return model_labels(result), flags, result.get("varied") or [], other_data(result)

    order = [column.digest for column in columns]
    rows = [row for family in _gather(group_seeds(results), labels) for row in _split_family(family, order)]
    return [row for same in _gather(rows, lambda row: row.backbone) for row in same]


def rename(rows: Sequence[Row], columns: Sequence[Column], names: Mapping[str, str]) -> tuple[list[Row], list[Column]]:
    """Replace whole labels of methods, backbones and data sets."""
    known = [*(label for row in rows for label in row[:2]), *(column.data for column in columns)]
    if unknown := [name for name in names if name not in known]:
        raise UserError(
            f"--rename: no label is {unknown[0]!r}. There are: {', '.join(map(repr, dict.fromkeys(known)))}."
        )
    return (
        [Row(names.get(row.method, row.method), names.get(row.backbone, row.backbone), *row[2:]) for row in rows],
        [column._replace(data=names.get(column.data, column.data)) for column in columns],
    )
