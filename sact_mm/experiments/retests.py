"""Testing a cell's weights again: on other data, at other ways, or on an open set."""

import os
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import product
from pathlib import Path

from sact_mm.engine.config import override
from sact_mm.experiments.cells import Cell


def plan_retests(cell: Cell, targets: Sequence[str], ways: Sequence[int], open_set: bool) -> Iterator[Cell]:
    """Yield a cell for each folder of prepared data and each way, but for the test that ``cell`` itself has."""
    own = cell.cfg.test_dataloader.dataset
    for target, way in product(targets or [own.data_root], ways or [own.way]):
        cfg = deepcopy(cell.cfg)
        cfg.test_dataloader.dataset.way = way
        if open_set:
            override(cfg, {"test_cfg.open_set": True})
        if Path(target).resolve() != Path(own.data_root).resolve():
            cfg.test_dataloader.dataset.data_root = os.path.abspath(target)
            # Data sets were split without regard to each other. The classes that they share are counted and marked.
            cfg.allow_seen_classes = True
        if cfg.to_dict() != cell.cfg.to_dict():
            name = f"{Path(cfg.test_dataloader.dataset.data_root).name}_{way}way"
            yield replace(cell, cfg=cfg, retested=cell, subfolder=f"{name}_open" if open_set else name)
