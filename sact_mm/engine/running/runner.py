"""MMEngine's runner, adapted to episodes."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
from mmaction.registry import HOOKS, LOOPS, MODELS, RUNNERS
from mmengine.config import Config
from mmengine.hooks import CheckpointHook
from mmengine.model import revert_sync_batchnorm

from sact_mm import __version__
from sact_mm.engine import devices
from sact_mm.engine.checkpoints import load_earlier_stage
from sact_mm.engine.distributed import prepare_launch
from sact_mm.engine.embedding.feature_cache import FeatureCache, open_cache
from sact_mm.engine.loading import EpisodeLoader
from sact_mm.engine.running import optimising, work_dir
from sact_mm.engine.running.checkpointing import CheckpointingRunner
from sact_mm.engine.settings import check_settings
from sact_mm.errors import UserError
from sact_mm.models import FewShotRecognizer
from sact_mm.utils.files import check_writable
from sact_mm.utils.parts import blaming, build_part, part_settings

_TIMESTAMPS: Counter[str] = Counter()


@RUNNERS.register_module()
class FewShotRunner(CheckpointingRunner):
    """Trains and tests a ``FewShotRecognizer``. Configs choose it with ``runner_type``.

    Attributes:
        precision: ``bfloat16`` or ``float32``.
        training: Whether ``train`` was called.
    """

    model: FewShotRecognizer
    training = False
    _train_loop: Any
    _test_loop: Any

    def __init__(self, *, cfg: Config, **kwargs: Any) -> None:
        check_settings(cfg)
        check_writable(kwargs["work_dir"], folder=True)
        super().__init__(cfg=cfg, **kwargs)
        self._console.setLevel(self._console_level)
        device = self.model.device
        self.precision = devices.choose_precision(optimising.precision_setting(cfg), device)
        self._feature_caches: dict[str, FeatureCache | None] = {}
        devices.enforce_limit(device, cfg.get("memory_limit_gib"))
        self.logger.info(
            f"sact_mm {__version__}: {self.world_size} x {device.type}, {self.precision}, in {self.work_dir}"
        )

    def autocast(self) -> AbstractContextManager[object]:
        return devices.autocast(self.model.device, self.precision)

    @property
    def checks_precision(self) -> bool:
        """Whether bfloat16 is in use only because the hardware has it, so that it must not decide a figure."""
        return self.precision == "bfloat16" and optimising.precision_setting(self.cfg) == "auto"

    @contextmanager
    def in_float32(self) -> Iterator[None]:
        """Compute in float32 within a block."""
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        before = self.precision, cudnn.allow_tf32, matmul.allow_tf32
        self.precision = devices.choose_precision("float32", self.model.device)
        try:
            yield
        finally:
            self.precision, cudnn.allow_tf32, matmul.allow_tf32 = before

    def memory_capacity(self) -> int:
        return devices.memory_capacity(self.model.device, self.cfg.get("memory_limit_gib"))

    def episode_loader(self, config: dict[str, Any], where: str) -> EpisodeLoader:
        return EpisodeLoader(config, where, self.cfg.get("env_cfg", {}).get("mp_cfg", {}).get("mp_start_method"))

    @property
    def feature_cache(self) -> FeatureCache | None:
        """The cache of a backbone in which nothing trains. Ask for it only once the weights are loaded."""
        backbone = self.model.backbone
        if backbone.fixed and self.precision not in self._feature_caches:
            self._feature_caches[self.precision] = open_cache(self.cfg.get("feature_cache"), backbone, self.precision)
        return self._feature_caches.get(self.precision)

    # Setting up

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if (self.cfg.get("randomness") or {}).get("deterministic"):
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Older torch needs it before CUDA starts.
        prepare_launch(self.launcher, self.cfg.get("device"))
        super().setup_env(env_cfg)
        self._device = devices.choose_device(self.cfg.get("device"), insist=True)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        # MMEngine finds a run's logger and visualizer by its timestamp, which two runs in one second would share.
        earlier = _TIMESTAMPS[self._timestamp]
        _TIMESTAMPS[self._timestamp] += 1
        self._timestamp += f"_{earlier}" if earlier else ""

    def set_randomness(
        self, seed: int | None = None, diff_rank_seed: bool = False, deterministic: bool = False
    ) -> None:
        """Seed every process alike, by default with 0: each episode seeds its own randomness."""
        super().set_randomness(seed or 0, False, deterministic)

    def build_logger(self, *args: Any, **kwargs: Any) -> Any:
        """Send what MMEngine says while it starts to the log file only."""
        logger = super().build_logger(*args, **kwargs)
        self._console, self._console_level = logger.handlers[0], logger.handlers[0].level
        self._console.setLevel(max(logging.WARNING, self._console_level))
        return logger

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        """Skip MMEngine's survey, which takes seconds. The config is saved beside the log."""

    def dump_config(self) -> None:
        """Leave the work directory alone until ``train`` knows that it is this run's."""

    def build_log_processor(self, log_processor: Any) -> Any:
        with blaming("log_processor"):
            return super().build_log_processor(log_processor)

    def build_visualizer(self, visualizer: Any = None) -> Any:
        with blaming("visualizer"):
            return super().build_visualizer(visualizer)

    def build_model(self, model: Any) -> torch.nn.Module:
        return build_part(MODELS, "model", model) if isinstance(model, dict) else model

    def wrap_model(self, model_wrapper_cfg: Any, model: torch.nn.Module) -> torch.nn.Module:
        """Wrap nothing: the loop sums gradients once an update, also when a process had no episode."""
        return revert_sync_batchnorm(model).to(self._device)

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        if isinstance(hook, dict):
            priority = priority or hook.get("priority")
            hook = build_part(HOOKS, "hooks", {key: value for key, value in hook.items() if key != "priority"})
        if isinstance(hook, CheckpointHook) and hook.by_epoch:
            raise UserError("CheckpointHook counts epochs, and episodes have none: give it by_epoch=False.")
        with blaming("hooks"):
            super().register_hook(hook, priority)

    def build_train_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict):
            return build_part(LOOPS, "train_cfg", loop, runner=self, dataloader=self._train_dataloader)
        return loop

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = optimising.with_constructor(optimising.wrapper_settings(optim_wrapper), self.model)
        self._console.setLevel(logging.ERROR)  # With a paramwise_cfg, MMEngine says a line for each tensor.
        try:
            with blaming("optim_wrapper"):
                wrapper = super().build_optim_wrapper(optim_wrapper)
        finally:
            self._console.setLevel(self._console_level)
        if isinstance(wrapper, optimising.GroupClipOptimWrapper):
            wrapper.backbone = frozenset(self.model.backbone.parameters())
        return wrapper

    def build_param_scheduler(self, scheduler: Any) -> Any:
        with blaming("param_scheduler"):
            schedulers = super().build_param_scheduler(scheduler)
        optimising.check_schedulers(list(schedulers))
        return schedulers

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: Any = None) -> None:
        """Scale nothing: an update holds the same episodes on any number of processes."""

    def _init_model_weights(self) -> None:
        if self._load_from is None:
            if self.model.backbone.source is None:
                self.logger.info("The backbone starts from random weights.")
            super()._init_model_weights()
            load_earlier_stage(self.model)

    # Running

    def train(self) -> torch.nn.Module:
        if self._train_loop is None:
            raise UserError("This config has no train_cfg.")
        self.training = True
        self._check_loop("val")
        pretrained = self.model.backbone.source
        with work_dir.held_for_training(Path(self.work_dir), self._resume, self._load_from, pretrained) as settled:
            self._resume, self._load_from = settled
            names = self.train_loop.dataset.class_names
            if self._load_from is not None:
                self.open_checkpoint(self._load_from)
            if (self.source or {}).get("classes") != names:
                self._start_on_classes(names)
            if not any(weight.requires_grad for weight in self.model.parameters()):
                raise UserError(
                    "Nothing to train: the backbone is frozen and the head has no weights. Run `test` alone."
                )
            return super().train()

    def _start_on_classes(self, names: list[str]) -> None:
        """Make the weights that depend on the training classes anew: a checkpoint's belong to other classes."""
        before = self.model.state_dict(keep_vars=True)
        self.model.set_training_classes(names)
        if self._opened is not None and not self._resume:
            now = self.model.state_dict(keep_vars=True)
            self._opened[1]["state_dict"].update({key: now[key].data for key in now if now[key] is not before.get(key)})

    def _check_loop(self, mode: str) -> None:
        if isinstance(loop := getattr(self, f"_{mode}_loop"), dict):
            part_settings(LOOPS, f"{mode}_cfg", loop, runner=self, dataloader=None, evaluator=None)

    def test(self) -> dict[str, float]:
        self._check_loop("test")
        self._test_loop = self.build_test_loop(self._test_loop)  # Bad data is refused before any download.
        if self._load_from is not None and not self._has_loaded:
            self.open_checkpoint(self._load_from)
        elif not self.training and not self._has_loaded:
            if self.model.needs_training:
                self.logger.warning("No checkpoint was given, so this tests untrained weights.")
            self._init_model_weights()
        return super().test()
