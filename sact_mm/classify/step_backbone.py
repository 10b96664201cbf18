"""The network that step features come from, in torch."""

from typing import Annotated, Any

import numpy as np
import torch
from mmengine.config import Config
from pydantic import Field

from sact_mm.classify.events.features import StepReader, StepSettings
from sact_mm.engine import devices
from sact_mm.engine.embedding.feature_cache import weights_digest
from sact_mm.errors import UserError
from sact_mm.models.backbones import FrameEncoder
from sact_mm.utils.cache import DiskCache
from sact_mm.utils.parts import check_arguments


class StepBackbone:
    """A frozen image network. The keyword arguments are the keys of a config's ``step_model``.

    Args:
        backbone: As ``model.backbone``, or None to find events by their flow alone.
        image_size: The side of the images that it sees.
    """

    def __init__(
        self,
        cfg: Config,
        device: str | torch.device | None,
        *,
        backbone: dict[str, Any] | None = None,
        image_size: Annotated[int, Field(ge=16, le=1024)] = 112,
    ) -> None:
        self.device, self.image_size, self.encoder = devices.choose_device(device), image_size, None
        self.precision = devices.choose_precision(cfg.get("precision", "auto"), self.device)
        self.weights: str | None = None
        if backbone is not None:
            check_arguments(FrameEncoder, "step_model.backbone", backbone, image_size=image_size)
            self.encoder = FrameEncoder(**backbone, image_size=image_size, num_frames=1)
            if not self.encoder.pretrained_whole or not self.encoder.has_grid or self.encoder.mixes_frames:
                raise UserError("step_model.backbone must be a pretrained image network that gives a grid of patches.")
            self.encoder.init_weights()
            self.weights = weights_digest(self.encoder.requires_grad_(False).to(self.device).eval())
        cache, identity = cfg.get("feature_cache"), [backbone, self.precision, self.device.type]
        self.cache = None if cache is None else DiskCache(identity, **cache)

    @classmethod
    def of(cls, cfg: Config, device: str | torch.device | None) -> "StepBackbone":
        settings = cfg.step_model.to_dict()
        check_arguments(cls, "step_model", settings, cfg=cfg, device=device)
        return cls(cfg, device, **settings)

    def __call__(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.encoder is not None
        with torch.inference_mode(), devices.autocast(self.device, self.precision):
            patches, pooled = self.encoder(torch.from_numpy(images).to(self.device)[:, None])
        return patches[:, 0].float().cpu().numpy(), pooled[:, 0].float().cpu().numpy()

    def reader(self, seconds: float) -> StepReader:
        """Return the reader of steps that last ``seconds``."""
        if self.encoder is None:
            return StepReader(StepSettings(seconds), None, self.cache)
        return StepReader(
            StepSettings(seconds, self.weights, self.image_size, self.encoder.out_channels), self, self.cache
        )
