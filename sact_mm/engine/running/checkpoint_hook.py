"""Saving checkpoints so that no kill and no full disk loses the last good one."""

from pathlib import Path
from typing import Annotated, Any

from mmaction.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook
from pydantic import Field, PositiveInt

from sact_mm.engine.checkpoints import BEST, numbered_checkpoints, read_checkpoint
from sact_mm.errors import UserError
from sact_mm.utils.files import write_text


@HOOKS.register_module()
class EpisodicCheckpointHook(Hook):
    """Write ``iter_<updates>.pth`` before each validation and on SIGTERM, and keep the best as ``best.pth``.

    The weights before the first update compete too.
    MMEngine's hook deletes the old best before it writes the new, and writes in place.

    Args:
        interval: Also save every so many episodes.
        max_keep_ckpts: How many numbered checkpoints to keep; -1 keeps all.
        save_best: The validation metric to maximise.
    """

    priority = "VERY_LOW"

    def __init__(
        self,
        interval: PositiveInt | None = None,
        max_keep_ckpts: Annotated[int, Field(ge=-1)] = 2,
        save_best: str = "accuracy",
    ) -> None:
        self.interval, self.max_keep_ckpts, self.save_best = interval, max_keep_ckpts, save_best
        self.best: float | None = None
        self.best_is_start = False

    @master_only
    def before_train(self, runner: Any) -> None:
        # The score lies in the file itself, so the two cannot disagree after a kill.
        path = Path(runner.work_dir, BEST)
        self.best, self.best_is_start = None, False
        if path.exists():
            meta = read_checkpoint(path)["meta"]
            self.best, self.best_is_start = meta["metrics"].get(self.save_best), meta["episodes"] == 0

    def after_update(self, runner: Any) -> None:
        loop = runner.train_loop
        if loop.passed(loop.val_interval) or (self.interval and loop.passed(self.interval)):
            self._save(runner)

    def before_stop(self, runner: Any) -> None:
        self._save(runner)

    def after_train(self, runner: Any) -> None:
        if runner.iter not in numbered_checkpoints(runner.work_dir):
            self._save(runner)
        if self.best_is_start and runner.val_loop is not None:
            runner.logger.info(
                f"No checkpoint beat the start's validation {self.save_best} of {self.best:.2f}, so "
                f"{Path(runner.work_dir, BEST)} holds the weights from before the first update. Try a lower "
                "learning rate, model.backbone.frozen_statistics=True or a frozen backbone."
            )

    @master_only
    def after_val_epoch(self, runner: Any, metrics: dict[str, float] | None = None) -> None:
        if metrics is None or self.save_best not in metrics:
            raise UserError(f"default_hooks.checkpoint.save_best is {self.save_best!r}; validation gives {metrics}.")
        if runner.training and (self.best is None or metrics[self.save_best] > self.best):
            self.best, self.best_is_start = metrics[self.save_best], runner.train_loop.episodes_done == 0
            runner.save_checkpoint(runner.work_dir, BEST, save_optimizer=False, meta={"metrics": metrics})
            runner.logger.info(f"Best so far, {self.save_best} {self.best:.2f}: {Path(runner.work_dir, BEST)}")

    @master_only
    def _save(self, runner: Any) -> None:
        path = Path(runner.work_dir, f"iter_{runner.iter}.pth")
        runner.save_checkpoint(runner.work_dir, path.name)
        write_text(path.with_name("last_checkpoint"), str(path))
        runner.logger.info(f"Saved {path} after {runner.train_loop.episodes_done} episodes")
        if self.max_keep_ckpts > 0:
            earlier = [old for updates, old in numbered_checkpoints(runner.work_dir).items() if updates <= runner.iter]
            for old in earlier[: -self.max_keep_ckpts]:
                old.unlink()
