"""The runner's side of checkpoints: starting from one, resuming one and saving one."""

from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.runner import Runner

from sact_mm import __version__
from sact_mm.engine import checkpoints
from sact_mm.engine.config import plain
from sact_mm.engine.embedding.feature_cache import weights_digest
from sact_mm.engine.running import provenance
from sact_mm.engine.running.lineage import Lineage, read_lineage
from sact_mm.utils.files import file_digest

# What MMEngine's CheckpointHook keeps in the message hub, and needs again after a resume.
HOOK_NOTES = ("best_", "keep_ckpt_ids", "last_ckpt")
# Where a run's first weights came from.
START = ("origin", "backbone_weights", "earlier_stage")
SUMMARY = ("seed", "episodes", "recipe", "planned_episodes", "config", "code", "files", *START)


def _summary(meta: dict[str, Any]) -> dict[str, Any]:
    return {**{key: meta.get(key) for key in SUMMARY}, "best": "metrics" in meta}


class CheckpointingRunner(Runner):
    """MMEngine's runner, with this project's checkpoints.

    Attributes:
        source: The ``meta`` of the checkpoint that the weights came from, if any.
        loaded: What results record of that checkpoint.
    """

    model: Any
    optim_wrapper: Any
    _load_from: str | None
    _resume: bool
    source: dict[str, Any] | None = None
    loaded: dict[str, Any] | None = None
    _opened: tuple[str, dict[str, Any]] | None = None

    def open_checkpoint(self, filename: str) -> None:
        """Check a checkpoint and shape the model for it, before an optimiser or a hook looks at the weights."""
        checkpoint = checkpoints.read_checkpoint(filename)
        checkpoints.check_model(self.model, checkpoint, filename, self.cfg.get("vary", ()))
        self._opened, self.source = (filename, checkpoint), checkpoint["meta"]
        self.loaded = {"path": str(Path(filename).absolute()), "sha256": file_digest(filename), **_summary(self.source)}

    def _take(self, filename: str) -> dict[str, Any]:
        if self._opened is None or self._opened[0] != filename:
            self.open_checkpoint(filename)
        assert self._opened is not None
        (_, checkpoint), self._opened = self._opened, None
        return checkpoint

    def _load(self, checkpoint: dict[str, Any], filename: str) -> None:
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)  # EMAHook swaps the weights here.
        checkpoints.load_state(self.model, checkpoint["state_dict"], filename)
        self._has_loaded = True

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint = self._take(filename)
        self._load(checkpoint, filename)
        return checkpoint

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        checkpoint = self._take(filename)
        meta = checkpoint["meta"]
        provenance.check_resumable(self, checkpoint, filename, self._randomness_cfg.get("seed"))  # type: ignore[arg-type]
        self._load(checkpoint, filename)
        self._seed = meta["seed"]
        self.train_loop.start_at(meta["iter"], meta["episodes"])
        self.optim_wrapper.load_state_dict(checkpoint["optimizer"])
        for scheduler, state in zip(self.param_schedulers or [], checkpoint["param_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        self.message_hub.update_info_dict(meta.get("hook_notes", {}))
        self.logger.info(f"Resumed {filename} after {meta['episodes']} episodes")

    def loaded_lineage(self) -> Lineage:
        """Say what the loaded weights were trained on, whether they came as a whole model or as its backbone."""
        return read_lineage(self.source or self.model.backbone.source_meta)

    def earlier_stage(self) -> dict[str, Any] | None:
        """Sum up the run whose checkpoint was loaded as ``model.backbone.pretrained``, if there is one."""
        meta = self.model.backbone.source_meta
        return None if meta is None else _summary(meta)

    @cached_property
    def history(self) -> dict[str, Any]:
        """What every checkpoint of this run records. Ask for it first between loading the weights and training."""
        dataset, earlier = self.train_loop.dataset, self.source or {}
        if self._resume:
            start = {key: earlier.get(key) for key in START}
        elif self.loaded:
            start = {key: earlier.get(key) for key in START} | {"origin": self.loaded["sha256"]}
        else:
            backbone = self.model.backbone
            # Added weights start at random, so they would tell seeds apart.
            known = backbone.source and not backbone.added
            digest = weights_digest(backbone.network) if known else None
            start = {"origin": None, "backbone_weights": digest, "earlier_stage": self.earlier_stage()}
        files = provenance.run_files(self, training=True)  # type: ignore[arg-type]
        if self._resume:  # A resumed run no longer reads its first weights.
            files = {**earlier.get("files", {}), **files}
        code = provenance.run_code(self, dataset)  # type: ignore[arg-type]
        if self._resume and (before := earlier.get("code")):  # The code may have been edited on the way.
            code = before if before.endswith(code) else f"{before}+{code}"
        return {
            **start,
            "code": code,
            "classes": dataset.class_names,
            **self.loaded_lineage().after_training_on(dataset)._asdict(),
            "files": files,
            "model": checkpoints.model_settings(self.model),
            "recipe": provenance.recipe(self),  # type: ignore[arg-type]
            "planned_episodes": len(dataset),
            "config": plain(self.cfg.to_dict()),
            "version": __version__,
        }

    @master_only
    def save_checkpoint(
        self, out_dir: str, filename: str, *args: Any, save_optimizer: bool = True, meta: Any = None, **kwargs: Any
    ) -> None:
        loop = self.train_loop
        notes = {key: value for key, value in self.message_hub.runtime_info.items() if key.startswith(HOOK_NOTES)}
        meta = {**plain(meta or {}), **self.history, "hook_notes": plain(notes)}
        meta.update(iter=loop.updates_done, episodes=loop.episodes_done, seed=self.seed)
        checkpoint = {"meta": meta, "state_dict": {key: value.cpu() for key, value in self.model.state_dict().items()}}
        if save_optimizer:
            checkpoint["optimizer"] = self.optim_wrapper.state_dict()
            checkpoint["param_schedulers"] = [scheduler.state_dict() for scheduler in self.param_schedulers or []]
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        checkpoints.write_checkpoint(Path(out_dir, filename), checkpoint)
