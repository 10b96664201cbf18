"""Varying a config: heads x backbones x frozen or fine-tuned x shots."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import torch
from mmengine.config import Config

from sact_mm.engine.checkpoints import build_model
from sact_mm.engine.config import config_name, load_config, override, parse_options
from sact_mm.errors import UserError
from sact_mm.experiments.labels import backbone_label, method_label, partly_tuned
from sact_mm.models import FewShotRecognizer
from sact_mm.utils.files import RESOURCES


@dataclass
class Cell:
    """A row of a grid: one model at one shot, run once for each seed.

    Attributes:
        name: Head, backbone and mode, as in its folders' names.
        head: A label for the table; ``backbone`` and ``mode`` are too.
    """

    name: str
    head: str
    backbone: str
    mode: str
    cfg: Config

    @property
    def shot(self) -> int:
        return self.cfg.test_dataloader.dataset.shot

    def folder(self, out: Path, seed: int) -> Path:
        return out / f"{self.name}_{self.shot}shot_seed{seed}"

    @cached_property
    def model(self) -> FewShotRecognizer:
        """The model without its weights."""
        with torch.device("meta"):
            return build_model(self.cfg)

    @property
    def trains(self) -> bool:
        return any(weight.requires_grad for weight in self.model.parameters())


def _part(kind: str, name: str) -> Config:
    """Read a file of ``configs/_base_/<kind>``, or one like it of the user's."""
    folder = RESOURCES / "configs" / "_base_" / kind
    path = Path(name) if name.endswith(".py") else folder / f"{name}.py"
    if not path.is_file():
        raise UserError(
            f"{name} is neither a file nor one of {', '.join(sorted(p.stem for p in folder.glob('*.py')))}."
        )
    try:
        return Config.fromfile(path)
    except Exception as error:  # A config is a program, and can raise anything.
        raise UserError(f"{path} cannot be read: {type(error).__name__}: {error}") from error


def _swap(cfg: Config, head: str, backbone: str) -> None:
    """Put in another method, another network, or both. Their files' imports come along."""
    parts = []
    if backbone:
        parts.append(_part("backbones", backbone))
        network = parts[-1].get("backbone") or parts[-1].get("model", {}).get("backbone")
        if not network:
            raise UserError(f"{backbone} sets no backbone. Write it as the files of configs/_base_/backbones are.")
        cfg.model.backbone = {"frozen": cfg.model.backbone.get("frozen", False), **network}
    if head:
        parts.append(_part("models", head))
        model = parts[-1].get("model", {})
        if not model.get("head"):
            raise UserError(f"{head} sets no model.head. Write it as the files of configs/_base_/models are.")
        cfg.model.neck, cfg.model.head = model.get("neck"), model.head
        cfg.model.backbone.update(model.get("backbone") or {})
    if added := [name for part in parts for name in _imports(part)]:
        cfg.custom_imports = {"imports": list(dict.fromkeys([*_imports(cfg), *added]))}


def _imports(cfg: Config) -> list[str]:
    names = (cfg.get("custom_imports") or {}).get("imports", [])
    return [names] if isinstance(names, str) else list(names)


def _set_shot(cfg: Config, shot: int) -> None:
    """Test at another shot, and train as the method's recipe does for it."""
    if shot == cfg.test_dataloader.dataset.shot:
        return
    training = cfg.train_dataloader.dataset if cfg.get("train_dataloader") else None
    if training and not cfg.get("fixed_training_shot", training.shot != cfg.test_dataloader.dataset.shot):
        training.shot = shot
        if queries := (cfg.get("training_queries_by_shot") or {}).get(shot):
            # The loss is a sum over the queries, so the weight decay follows their number.
            if cfg.optim_wrapper.optimizer.get("weight_decay"):
                cfg.optim_wrapper.optimizer.weight_decay *= queries / training.query
            training.query = queries
    own = cfg.get("head_by_shot") or {}
    # Another method's head, from --heads, does not have these options.
    if shot in own and own[shot].keys() <= cfg.model.head.keys():
        cfg.model.head.update(own[shot])
    for loader in ("val_dataloader", "test_dataloader"):
        if cfg.get(loader):
            cfg[loader].dataset.shot = shot


def _labels(cfg: Config) -> tuple[str, str]:
    return method_label(cfg.model), backbone_label(cfg.model.backbone)


def plan_cells(
    config: str,
    heads: Sequence[str],
    backbones: Sequence[str],
    modes: Sequence[str],
    shots: Sequence[int],
    options: Sequence[str],
) -> Iterator[Cell]:
    """Vary a config. An axis left empty keeps the config's own value; ``options`` apply last."""
    base = load_config(config)
    own_head, _, rest = config_name(base).partition("_")
    for backbone, mode, head, shot in product(backbones or [""], modes or [""], heads or [""], shots or [0]):
        cfg = deepcopy(base)
        _swap(cfg, head, backbone)
        if mode == "frozen":
            for key in ("last_blocks", "trainable"):
                cfg.model.backbone.pop(key, None)
        frozen = mode == "frozen" if mode else cfg.model.backbone.get("frozen", False)
        override(cfg, {"model.backbone.frozen": frozen})
        if shot:
            _set_shot(cfg, shot)
        before = _labels(cfg)
        override(cfg, parse_options(options))
        names = Path(head).stem or own_head, Path(backbone).stem or rest.partition("_")[0] or "own"
        mode = "frozen" if cfg.model.backbone.frozen else "finetuned"
        # A file's name is a label only while the options leave what it names.
        method, network = _labels(cfg)
        method = names[0] if method == before[0] else method
        network = names[1] if backbone and network == before[1] else network
        tuning = "partly tuned" if partly_tuned(cfg.model.backbone) else mode
        cell = Cell("_".join([*names, mode]), method, network, tuning, cfg)
        cfg.train_cfg.cached_features &= cell.model.backbone.fixed
        yield cell
