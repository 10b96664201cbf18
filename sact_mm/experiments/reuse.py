"""What a grid's cell was run with, and whether its folder may be used again."""

import json
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from mmaction.registry import DATASETS, HOOKS, LOOPS, METRICS, OPTIM_WRAPPERS, OPTIMIZERS, PARAM_SCHEDULERS, TRANSFORMS

from sact_mm.datasets.prepared import PreparedData
from sact_mm.engine.config import plain
from sact_mm.engine.named_files import content_digest, named_paths
from sact_mm.errors import UserError
from sact_mm.experiments.cells import Cell
from sact_mm.experiments.settings import TESTING, TRAINING, config_settings, differing_keys
from sact_mm.models import FewShotRecognizer
from sact_mm.utils.code import code_digest
from sact_mm.utils.files import file_digest, value_digest, write_json

RECORD = "cell.json"
COSTS = ("train_seconds", "test_seconds", "peak_mib")
OUTDATED = ".outdated"
REGISTRIES = (TRANSFORMS, DATASETS, HOOKS, LOOPS, METRICS, OPTIMIZERS, OPTIM_WRAPPERS, PARAM_SCHEDULERS)


class Inputs(NamedTuple):
    """Everything that goes into a cell.

    Attributes:
        settings: The plain config, and under ``clips`` a digest of each split.
        sections: The parts of the config that count.
        contents: A digest of each other thing, by a name for messages.
    """

    settings: dict[str, Any]
    sections: tuple[str, ...]
    contents: dict[str, str]


def _classes(model: FewShotRecognizer, settings: Mapping[str, Any]) -> dict[str, set[type]]:
    """Find the classes of the model's parts, and those that the other settings name. The engine's own are left out."""
    found = {f"model.{name}": set(map(type, part.modules())) for name, part in model.named_children()}
    found["the recognizer"] = {type(model)}
    kinds = {kind for key, kind in settings.items() if key.endswith(".type") and not key.startswith("model.")}
    named = filter(None, (registry.get(kind) for kind in kinds for registry in REGISTRIES))
    own = {cls for cls in named if not cls.__module__.startswith("sact_mm.engine")}
    return {**found, "the data set, transforms, optimiser or hooks": own}


def _counted(settings: Mapping[str, Any], sections: tuple[str, ...]) -> dict[str, Any]:
    """Keep the settings that decide a result. Data may move: its digests stand for it."""
    return {key: value for key, value in config_settings(settings, sections).items() if not key.endswith(".data_root")}


def gather_inputs(cell: Cell) -> Inputs:
    """Look at a cell's settings, data, code and weights as they are now."""
    cfg, model = cell.cfg, cell.model
    settings, unchecked = plain(cfg.to_dict()), cfg.get("unchecked_paths", [])
    sections: tuple[str, ...] = (*TESTING, "load_from")
    loaders = ["test_dataloader"]
    if cell.trains:
        sections += TRAINING
        loaders = ["train_dataloader", *loaders]
        if cfg.get("val_dataloader"):
            loaders.append("val_dataloader")
    settings["clips"], contents = {}, {}
    for loader in loaders:
        if not cfg.get(loader):
            raise UserError(f"A grid needs {loader}, which {cfg.filename} lacks.")
        data, split = PreparedData(cfg[loader].dataset.data_root), cfg[loader].dataset.split
        clips = data.clips(split)
        described = data.describe(split, clips)
        settings["clips"][split] = described["digest"]
        contents[f"the frame store or groups of {split}"] = value_digest([described["frame_store"], data.groups(clips)])
    for key, name in named_paths({section: settings.get(section) for section in sections}, unchecked):
        contents[f"{name} ({key})"] = content_digest(name)
    for name, classes in _classes(model, config_settings(settings, sections)).items():
        contents[f"the code of {name}"] = code_digest(classes)
    if cell.earlier:
        stage = gather_inputs(cell.earlier)
        behind = [sorted(_counted(stage.settings, stage.sections).items()), stage.settings["clips"], stage.contents]
        contents["the earlier stage, or what is taken from it,"] = value_digest([*behind, cell.with_neck])
    return Inputs(settings, sections, contents)


def read_record(folder: Path) -> dict[str, Any]:
    """Read what the grid noted of a cell; nothing if it has not run."""
    try:
        record = json.loads((folder / RECORD).read_bytes()) if (folder / RECORD).exists() else {"settings": None}
        record["settings"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder / RECORD} is damaged, or is not a grid's. Move it, or choose another --out."
        ) from error
    return record


def write_record(folder: Path, inputs: Inputs, **figures: Any) -> None:
    write_json(folder / RECORD, {**figures, "contents": inputs.contents, "settings": inputs.settings})


def changes(folder: Path, inputs: Inputs) -> list[str]:
    """Say in what a cell's inputs are no longer those behind the checkpoints or the result in its folder."""
    record = read_record(folder)
    if not any(folder.glob("*.pth")) and not (folder / "results.json").exists():
        return []
    if "contents" not in record:
        return ["it does not record its code, weights and data"]
    then = record["settings"]
    sides = [_counted(each, inputs.sections) for each in (then, inputs.settings)]
    found = [f"{key} is {sides[0].get(key)!r} there and {sides[1].get(key)!r} here" for key in differing_keys(sides)]
    clips = inputs.settings["clips"]
    found += [f"the {split} clips changed" for split in clips if then["clips"].get(split) != clips[split]]
    return found or [f"{name} changed" for name in differing_keys([record["contents"], inputs.contents])]


def is_finished(folder: Path) -> bool:
    """Whether a cell's result is the one that the grid left."""
    results = folder / "results.json"
    return results.exists() and read_record(folder).get("results") == file_digest(results)


def set_aside(folder: Path) -> Path:
    """Move a cell out of the way, to a hidden folder that tables and curves pass over."""
    names = (folder.parent / OUTDATED / f"{folder.name}.{number}" for number in count(1))
    target = next(name for name in names if not name.exists())
    target.parent.mkdir(exist_ok=True)
    return folder.rename(target)
