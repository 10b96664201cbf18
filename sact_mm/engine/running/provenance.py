"""What a checkpoint records of its run, and the rules for resuming it."""

from typing import TYPE_CHECKING, Any

from sact_mm.datasets.episodic import EpisodicDataset
from sact_mm.engine.config import differences, plain
from sact_mm.engine.named_files import check_unchanged, digest_named_files
from sact_mm.engine.running.optimising import wrapper_settings
from sact_mm.errors import UserError
from sact_mm.utils.code import code_digest

if TYPE_CHECKING:
    from sact_mm.engine.running.runner import FewShotRunner


def run_code(runner: "FewShotRunner", dataset: EpisodicDataset) -> str:
    """Digest the code of the model and of a data set's transforms."""
    return code_digest([*runner.model.modules(), *dataset.pipeline.transforms])


def run_files(runner: "FewShotRunner", *, training: bool) -> dict[str, str]:
    """Digest the files and folders that a training, or a test, reads by the word of its settings."""
    cfg = runner.cfg
    settings = {"model": runner.model.settings, "custom_hooks": cfg.get("custom_hooks")}
    if runner._load_from is None:  # A checkpoint takes the place of the backbone's first weights.
        settings["pretrained"] = runner.model.backbone.source
    if training:
        # On cached features, the training pipeline is not the config's.
        settings["train"] = {**cfg.train_dataloader.dataset, "pipeline": runner.train_loop.dataset.pipeline_config}
        settings["val"] = cfg.get("val_dataloader")
    else:
        settings["test"] = cfg.test_dataloader
    return digest_named_files(settings, cfg.get("unchecked_paths", []))


def _episodes(dataset: EpisodicDataset) -> dict[str, Any]:
    sizes = {"way": dataset.way, "shot": dataset.shot, "query": dataset.query}
    return {**sizes, "pipeline": dataset.pipeline_config, "clips_and_labels": dataset.description["digest"]}


def recipe(runner: "FewShotRunner") -> dict[str, Any]:
    """Return the settings that a resumed run must share with its checkpoint."""
    loop, model = runner.train_loop, runner.model
    own = {**model.backbone.tuning, "lr_mult": model.backbone.lr_mult, "bn_frames": model.backbone.bn_frames}
    settings = {
        "model": {**model.settings, "backbone": {**model.backbone.settings, **own}},
        "train_dataloader": {"dataset": _episodes(loop.dataset)},
        "train_cfg": {"episodes_per_update": loop.episodes_per_update, "cached_features": loop.cached_features},
        "optim_wrapper": wrapper_settings(runner.cfg.optim_wrapper),
        "param_scheduler": runner.cfg.get("param_scheduler"),
        "precision": runner.precision,
        "training_clips": loop.dataset.description["ids_digest"],
    }
    if settings["param_scheduler"]:  # A schedule is laid over the run's length.
        settings["scheduled_episodes"] = len(loop.dataset)
    if runner.val_loop is not None:  # Scores on other episodes could not be compared with the best so far.
        dataset = runner.val_loop.dataset
        settings["val_dataloader"] = {"dataset": {**_episodes(dataset), "episodes": len(dataset), "seed": dataset.seed}}
    return plain(settings)


def _as_recorded(current: Any, saved: Any) -> Any:
    """Leave out of a recipe what the saved one does not record."""
    if not (isinstance(current, dict) and isinstance(saved, dict)) or "type" in saved or "optimizer" in saved:
        return current
    return {key: _as_recorded(value, saved[key]) for key, value in current.items() if key in saved}


def check_resumable(runner: "FewShotRunner", checkpoint: dict[str, Any], path: str, seed: int | None) -> None:
    """Refuse to go on from a checkpoint if the run would not be the one that wrote it."""
    meta = checkpoint["meta"]
    if "optimizer" not in checkpoint:
        raise UserError(f"{path} holds no optimiser state. Resume from an iter_N.pth.")
    current = recipe(runner)
    saved = {key: value for key, value in meta["recipe"].items() if key != "val_dataloader" or key in current}
    lines = differences(saved, _as_recorded(current, saved), "")
    if seed is not None:
        lines += differences(meta["seed"], seed, "the seed")
    if "ema_state_dict" in checkpoint and not any(hasattr(hook, "ema_cfg") for hook in runner.hooks):
        lines.append("it holds averaged weights, and there is no EMAHook here")
    if lines:
        raise UserError(
            f"{path} cannot be resumed under other settings: {'; '.join(lines)}. To start a new run "
            "from its weights, set load_from in --cfg-options and choose another --work-dir."
        )
    check_unchanged(meta, run_files(runner, training=True), path)
