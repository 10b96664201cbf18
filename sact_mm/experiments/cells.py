"""Varying a config: heads x backbones x frozen or fine-tuned x shots, perhaps after earlier stages."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import torch
from mmengine.config import Config

from sact_mm.engine.checkpoints import BEST, build_model, numbered_checkpoints
from sact_mm.engine.config import config_name, load_config, override, parse_options
from sact_mm.errors import UserError
from sact_mm.experiments.labels import backbone_label, method_label, partly_tuned
from sact_mm.models import FewShotRecognizer
from sact_mm.utils.files import RESOURCES


def chosen_checkpoint(folder: Path) -> Path:
    """Return a finished run's best checkpoint, or its last if it had no validation."""
    numbered = numbered_checkpoints(folder)
    return numbered[max(numbered)] if numbered and not (folder / BEST).exists() else folder / BEST


@dataclass
class Cell:
    """A row of a grid: one model at one shot, run once for each seed.

    Attributes:
        name: Head, backbone and mode, as in its folders' names.
        head: A label for the table; ``backbone`` and ``mode`` are too.
        earlier: The stage whose backbone it starts from, with its neck too if ``with_neck`` is set.
        retested: The cell whose weights it only tests again. It then lies in a ``subfolder`` of that cell's.
    """

    name: str
    head: str
    backbone: str
    mode: str
    cfg: Config
    earlier: "Cell | None" = None
    with_neck: bool = False
    retested: "Cell | None" = None
    subfolder: str = ""

    @property
    def shot(self) -> int:
        return self.cfg.test_dataloader.dataset.shot

    def folder(self, out: Path, seed: int) -> Path:
        return out / f"{self.name}_{self.shot}shot_seed{seed}" / self.subfolder

    def training_folder(self, out: Path, seed: int) -> Path | None:
        """Name the folder of the checkpoint that is tested, if there is one."""
        if self.retested:
            return self.retested.training_folder(out, seed)
        return self.folder(out, seed) if self.trains else None

    def config(self, out: Path, seed: int) -> Config:
        """Return the config of one seed, which starts from the earlier stage's run of that seed."""
        cfg = deepcopy(self.cfg)
        if self.earlier:
            cfg.model.backbone.pop("init_cfg", None)
            cfg.model.backbone.pretrained = str(chosen_checkpoint(self.earlier.folder(out, seed)))
            if self.with_neck:
                cfg.model.backbone.with_neck = True
        return cfg

    def with_stages(self) -> list["Cell"]:
        """List the cells that must run before this one, and then itself."""
        return [*(self.earlier.with_stages() if self.earlier else []), self]

    @cached_property
    def model(self) -> FewShotRecognizer:
        """The model without its weights."""
        with torch.device("meta"):
            return build_model(self.cfg)

    @property
    def trains(self) -> bool:
        return not self.retested and any(weight.requires_grad for weight in self.model.parameters())

    @property
    def has_seeds(self) -> bool:
        """Whether any training lies behind its weights."""
        return self.retested.has_seeds if self.retested else self.trains or self.earlier is not None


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


def _shapes(part: torch.nn.Module | None) -> dict[str, torch.Size] | None:
    return None if part is None else {name: weight.shape for name, weight in part.state_dict().items()}


def _follow(cell: Cell, earlier: Cell, with_neck: bool) -> None:
    """Make a cell start from an earlier stage. One that has no neck takes only the backbone."""
    if not earlier.trains:
        raise UserError(f"The stage {earlier.name} has no weights to train, so nothing can start from it.")
    if cell.cfg.get("load_from"):
        raise UserError(f"{cell.name} sets load_from, which would replace the weights of the stage {earlier.name}.")
    cell.earlier, cell.with_neck = earlier, with_neck and cell.model.neck is not None
    if _shapes(cell.model.backbone.network) != _shapes(earlier.model.backbone.network):
        raise UserError(f"{cell.name} cannot start from the stage {earlier.name}: their backbones differ.")
    if cell.with_neck and _shapes(cell.model.neck) != _shapes(earlier.model.neck):
        raise UserError(f"{cell.name} cannot take the neck of the stage {earlier.name}, which has none like its own.")
    cell.name, cell.head = f"{cell.name}_after_{earlier.name}", f"{cell.head} after {earlier.head}"
    cell.backbone = earlier.backbone


def plan_cells(
    config: str,
    heads: Sequence[str],
    backbones: Sequence[str],
    modes: Sequence[str],
    shots: Sequence[int],
    options: Sequence[str],
    stages: Sequence[str] = (),
    with_neck: bool = False,
) -> Iterator[Cell]:
    """Vary a config. An axis left empty keeps the config's own value; ``options`` apply last.

    ``stages`` are the configs that train before it, in order. They take its backbone axis and its ``options``.
    """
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
        if not cfg.get("val_dataloader"):  # MMEngine wants all three or none.
            cfg.val_cfg = cfg.val_evaluator = None
        names = Path(head).stem or own_head, Path(backbone).stem or rest.partition("_")[0] or "own"
        mode = "frozen" if cfg.model.backbone.frozen else "finetuned"
        # A file's name is a label only while the options leave what it names.
        method, network = _labels(cfg)
        method = names[0] if method == before[0] else method
        network = names[1] if backbone and network == before[1] else network
        tuning = "partly tuned" if partly_tuned(cfg.model.backbone) else mode
        cell = Cell("_".join([*names, mode]), method, network, tuning, cfg)
        cfg.train_cfg.cached_features &= cell.model.backbone.fixed
        if stages:
            (earlier,) = plan_cells(stages[-1], [], [backbone], [], [], options, stages[:-1], with_neck)
            _follow(cell, earlier, with_neck)
        yield cell
