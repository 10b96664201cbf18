"""The ``train`` and ``test`` commands as functions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from mmaction.registry import RUNNERS
from mmengine.config import Config

from sact_mm.engine.checkpoints import numbered_checkpoints
from sact_mm.engine.config import config_name, override
from sact_mm.engine.running.runner import FewShotRunner
from sact_mm.errors import UserError


def _set_given(cfg: Config, options: dict[str, Any]) -> None:
    override(cfg, {key: value for key, value in options.items() if value is not None})


def work_dir_of(cfg: Config, given: str | Path | None) -> str:
    return str(given or cfg.get("work_dir") or Path("work_dirs", config_name(cfg)))


@contextmanager
def _runner(cfg: Config, work_dir: str | Path | None, launcher: str, device: str | None) -> Iterator[FewShotRunner]:
    _set_given(cfg, {"device": device})
    cfg.work_dir, cfg.launcher = work_dir_of(cfg, work_dir), launcher
    try:
        yield RUNNERS.build(cfg)
    except torch.OutOfMemoryError as error:
        raise UserError(
            "The GPU ran out of memory. If others use it too, set memory_limit_gib to your share; "
            "otherwise lower model.backbone.bn_frames or the episode's way, shot or query."
        ) from error
    except RuntimeError as error:
        if "does not have a deterministic implementation" not in str(error):
            raise
        raise UserError(f"This model cannot run with --deterministic: {str(error).split(', but')[0]}.") from error
    if launcher != "none":
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def train(
    cfg: Config,
    *,
    work_dir: str | Path | None = None,
    resume: str | None = None,
    episodes: int | None = None,
    val_episodes: int | None = None,
    validate: bool = True,
    seed: int | None = None,
    deterministic: bool = False,
    launcher: str = "none",
    device: str | None = None,
) -> FewShotRunner:
    """Train, with the arguments of the ``train`` command. ``resume`` is a checkpoint, or ``auto`` for the latest."""
    cfg = deepcopy(cfg)
    cfg.pop("vary", None)
    _set_given(cfg, {"train_dataloader.dataset.episodes": episodes, "val_dataloader.dataset.episodes": val_episodes})
    _set_given(cfg, {"randomness.seed": seed, "randomness.deterministic": deterministic or None})
    if not validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    if resume == "auto":
        # With nothing to resume yet, the run starts as it would without the flag, from any load_from.
        if numbered_checkpoints(work_dir_of(cfg, work_dir)):
            cfg.resume, cfg.load_from = True, None
    elif resume is not None:
        cfg.resume, cfg.load_from = True, resume
    with _runner(cfg, work_dir, launcher, device) as runner:
        runner.train()
    return runner


def test(
    cfg: Config,
    checkpoint: str | Path | None = None,
    *,
    work_dir: str | Path | None = None,
    way: int | None = None,
    shot: int | None = None,
    class_shots: Sequence[int] | None = None,
    open_set: bool = False,
    episodes: int | None = None,
    seed: int | None = None,
    vary: Mapping[str, Any] | None = None,
    allow_seen_classes: bool = False,
    launcher: str = "none",
    device: str | None = None,
) -> FewShotRunner:
    """Test, with the arguments of the ``test`` command. The figures are in ``runner.test_loop.results``."""
    cfg = deepcopy(cfg)
    if class_shots:
        way, shot = way or len(class_shots), shot or max(class_shots)
        override(cfg, {"test_cfg.class_shots": list(class_shots)})
    _set_given(cfg, {"test_cfg.open_set": open_set or None})
    sizes = {"way": way, "shot": shot, "episodes": episodes, "seed": seed}
    _set_given(cfg, {f"test_dataloader.dataset.{name}": value for name, value in sizes.items()})
    _set_given(cfg, {"allow_seen_classes": allow_seen_classes or None})
    if vary:
        if other := [key for key in vary if not key.startswith("model.head.") or key == "model.head.type"]:
            raise UserError(f"--vary takes options of the head, as in model.head.temperature=2; got {other[0]}.")
        override(cfg, {**vary, "vary": [".".join(key.split(".")[:3]) for key in vary]})
    cfg.resume, cfg.load_from = False, str(checkpoint) if checkpoint else cfg.get("load_from")
    with _runner(cfg, work_dir, launcher, device) as runner:
        runner.test()
    return runner
