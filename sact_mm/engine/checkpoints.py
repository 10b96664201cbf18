"""The checkpoint format: plain data that ``torch.load(weights_only=True)`` reads."""

import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from mmaction.registry import MODELS
from mmengine.config import Config
from mmengine.logging import print_log

from sact_mm.engine.config import differences, plain
from sact_mm.engine.named_files import check_unchanged, digest_named_files
from sact_mm.errors import UserError
from sact_mm.models import FewShotRecognizer
from sact_mm.models.backbones.weights import load_whole, own_meta, read_tensors, read_weights
from sact_mm.utils.files import atomic_path
from sact_mm.utils.parts import build_part

FORMAT = 1
BEST = "best.pth"
# Settings that change how any part trains, but not what its weights compute. A head lists more in `free_settings`.
FREE_SETTINGS = frozenset({"dropout", "drop_path_rate", "frozen_stages", "init_cfg", "with_cp"})


def numbered_checkpoints(folder: str | Path) -> dict[int, Path]:
    """Map the number of updates to each ``iter_N.pth`` of a folder, in rising order."""
    found = {re.fullmatch(r"iter_(\d+)\.pth", path.name): path for path in Path(folder).glob("iter_*.pth")}
    return dict(sorted((int(match[1]), path) for match, path in found.items() if match))


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    """Write a checkpoint whole or not at all."""
    checkpoint["meta"]["format"] = FORMAT
    with atomic_path(path) as partial, partial.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:
            # torch hides a full disk behind the failure of closing its archive.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Read a checkpoint of this project's onto the CPU."""
    checkpoint = read_tensors(path)
    meta = own_meta(checkpoint)
    if meta is None:
        raise UserError(f"{path} is not a sact_mm checkpoint. A backbone's weights go in model.backbone.pretrained.")
    if meta["format"] != FORMAT:
        raise UserError(f"{path} has format {meta['format']}; this sact_mm reads format {FORMAT}. Upgrade sact_mm.")
    return checkpoint


def _binding(settings: dict[str, Any], model: FewShotRecognizer, free: Collection[str] = ()) -> dict[str, Any]:
    """Leave out the settings that a checkpoint does not bind."""
    own = {"head": {*model.head.free_settings, *(name.removeprefix("model.head.") for name in free)}}
    return {
        name: {key: value for key, value in part.items() if key not in {*FREE_SETTINGS, *own.get(name, ())}}
        if isinstance(part, dict)
        else part
        for name, part in settings.items()
    }


def model_settings(model: FewShotRecognizer) -> dict[str, Any]:
    """Return the settings under which a model's weights mean what they do."""
    return _binding(plain(model.settings), model)


def model_differences(saved: dict[str, Any], model: FewShotRecognizer, vary: Collection[str] = ()) -> list[str]:
    """Name each setting in which a model differs from stored ``model_settings``, but for those to ``vary``."""
    return differences(_binding(saved, model, vary), _binding(plain(model.settings), model, vary), "model")


def check_model(
    model: FewShotRecognizer, checkpoint: dict[str, Any], path: str | Path, vary: Collection[str] = ()
) -> None:
    """Refuse a checkpoint of another model, and make the weights that depend on its training classes."""
    if lines := model_differences(checkpoint["meta"]["model"], model, vary):
        message = f"The checkpoint {path} was trained under another config: {'; '.join(lines)}."
        if all(line.startswith("model.head.") for line in lines):
            message += " To test other settings of the head, use --vary."
        raise UserError(message)
    if "classes" in checkpoint["meta"]:
        model.set_training_classes(checkpoint["meta"]["classes"])


def load_state(model: FewShotRecognizer, state: dict[str, Any], path: str | Path) -> None:
    """Load every one of a checkpoint's weights."""
    load_whole(model, state, f"The checkpoint {path} was trained under another config")


def load_earlier_stage(model: FewShotRecognizer) -> None:
    """After ``init_weights``, take the adapter and, if asked, the neck from the run that the backbone came from."""
    backbone, source = model.backbone, str(model.backbone.source)
    if backbone.source_meta is None:
        if backbone.with_neck:
            raise UserError("model.backbone.with_neck needs a checkpoint of `sact train` in model.backbone.pretrained.")
        return
    there, here = backbone.source_meta["model"], plain(model.settings)
    parts = {}
    if backbone.with_neck:
        parts["neck"] = there["neck"], here["neck"]
    if there["backbone"].get("adapter") and backbone.adapter is None:
        message = f"{source} was trained with an adapter, which is left out: model.backbone has none."
        print_log(message, "current", logging.WARNING)
    elif there["backbone"].get("adapter"):
        parts["backbone.adapter"] = there["backbone"]["adapter"], here["backbone"]["adapter"]
    for name, (saved, current) in parts.items():
        failure = f"model.{name} cannot be taken from {source}"
        if lines := differences(_binding({name: saved}, model), _binding({name: current}, model), "model"):
            raise UserError(f"{failure}: {'; '.join(lines)}.")
        if saved is None:
            raise UserError(f"{failure}: neither that model nor this one has it.")
        state = read_weights(source)["state_dict"]
        own = {key.removeprefix(f"{name}."): value for key, value in state.items() if key.startswith(f"{name}.")}
        load_whole(model.get_submodule(name), own, failure)


def build_model(cfg: Config) -> FewShotRecognizer:
    """Build a config's model, with no weights loaded."""
    return build_part(MODELS, "model", cfg.model)


def load_model(
    cfg: Config,
    checkpoint: str | Path | None = None,
    device: torch.device | str = "cpu",
    *,
    allow_untrained: bool = False,
) -> FewShotRecognizer:
    """Build a config's model for inference, from a checkpoint or else from its backbone's pretrained weights."""
    model = build_model(cfg)
    if checkpoint is not None:
        stored = read_checkpoint(checkpoint)
        check_model(model, stored, checkpoint)
        check_unchanged(stored["meta"], digest_named_files(model.settings, cfg.get("unchecked_paths", [])), checkpoint)
        load_state(model, stored["state_dict"], checkpoint)
    elif model.needs_training and not allow_untrained:
        raise UserError(f"The model of {cfg.filename} has weights that must be trained: give a checkpoint.")
    else:
        model.init_weights()
        load_earlier_stage(model)
    return model.to(device).eval()
