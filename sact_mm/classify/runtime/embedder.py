"""A model and its preprocessing, for clips that belong to no data set."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from torch import Tensor

from sact_mm.classify.answers import Clip
from sact_mm.datasets.actions import ReadAction
from sact_mm.datasets.transforms import ReadClip, build_pipeline
from sact_mm.engine import devices
from sact_mm.engine.checkpoints import load_model, model_differences, model_settings
from sact_mm.engine.config import differences, plain
from sact_mm.engine.embedding.feature_cache import FeatureCache, cached_features, open_cache, weights_digest
from sact_mm.errors import UserError
from sact_mm.models.features import Embedding, map_tensors
from sact_mm.models.heads.ops import widened
from sact_mm.motion import MOTION_VERSION, survey
from sact_mm.utils.files import pixels_digest
from sact_mm.video import Source

# A GPU embeds this many frames at a time. A CPU gains nothing from more than one clip.
GPU_FRAMES = 128


class Embedder:
    """Runs a config's test pipeline and model on the whole frame, which is resized where it would be cropped."""

    def __init__(self, cfg: Config, weights: str | Path | None, device: str | torch.device | None) -> None:
        self.cfg = cfg
        self.weights = None if weights is None else str(Path(weights).absolute())
        self.model = load_model(cfg, weights, devices.choose_device(device)).requires_grad_(False)
        self.precision = devices.choose_precision(cfg.get("precision", "auto"), self.model.device)
        self.batch_size = 1 if self.model.device.type == "cpu" else max(1, GPU_FRAMES // self.model.num_frames)
        whole = {"type": "Squash", "size": self.model.image_size}
        steps = plain(cfg.test_dataloader.dataset.pipeline)
        self.steps = [whole if step["type"] == "CenterCrop" else step for step in steps]
        self.pipeline = build_pipeline(self.steps)
        self._square = build_pipeline([whole])
        self._names: dict[str, Tensor] = {}
        if not isinstance(self.pipeline.transforms[0], ReadClip | ReadAction):
            raise UserError(
                f"To read your own clips, the test pipeline of {cfg.filename} must start with ReadClip or ReadAction."
            )

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides an embedding, apart from rounding."""
        model = {"model": model_settings(self.model), "weights": weights_digest(self.model)}
        return {**model, "pipeline": self.steps, "motion_version": MOTION_VERSION}

    def differences(self, identity: dict[str, Any]) -> list[str]:
        """Name what differs from a stored identity. An option that it lacks had its default."""
        if self.weights is None and identity["weights"] != self.identity["weights"]:
            # A classifier of format 2 or earlier took no pixel statistics from its backbone's checkpoint.
            self.model.backbone.use_configured_statistics()
            del self.identity
        others = [
            line for key in ("pipeline", "weights") for line in differences(identity[key], self.identity[key], key)
        ]
        return model_differences(identity["model"], self.model) + others

    @cached_property
    def _cache(self) -> FeatureCache | None:
        return open_cache(self.cfg.get("feature_cache"), self.model.backbone, self.precision)

    def read(self, source: Source, fps: float | None = None, *, trim: bool = True) -> Clip:
        """Run the pipeline, and make its frames square if it does not."""
        clip = self._square(self.pipeline({"filename": source, "label": 0, "fps": fps, "trim": trim}))
        clip = clip if "moves" in clip else {**clip, **survey(clip["imgs"])}
        return {"extras": {}, **{key: value for key, value in clip.items() if key != "filename"}}

    def embed(self, clips: Sequence[Clip], *, cache: bool = False) -> Embedding:
        """Embed clips that were read. With ``cache``, the backbone's features are kept in the feature cache.

        The result is float32 at any precision, so that a head fitted on it works on every machine.
        """

        def upload(arrays: Any) -> Tensor:
            return torch.from_numpy(np.stack(arrays)).to(self.model.device)

        frames = [np.stack(clip["imgs"]) for clip in clips]
        extras = {name: upload([clip["extras"][name] for clip in clips]) for name in clips[0]["extras"]}
        store = self._cache if cache else None
        keys = list(map(pixels_digest, frames)) if store else []
        with torch.no_grad(), devices.autocast(self.model.device, self.precision):
            features = cached_features(store, upload(frames), keys, self.model.features)
            return self.place(self.model.embed_features(features.with_extras(extras)))

    def place(self, embeddings: Embedding) -> Embedding:
        """Put embeddings on the model's device, with bfloat16 widened."""
        return widened(map_tensors(lambda each: each.to(self.model.device), embeddings))

    def embed_names(self, texts: Sequence[str | None]) -> Tensor | None:
        """Embed what each class is called, if the head uses that. A class without a text gets zeros."""
        if not self.model.head.uses_names:
            return None
        if new := [text for text in dict.fromkeys(texts) if text is not None and text not in self._names]:
            with torch.no_grad():
                self._names.update(zip(new, self.model.head.embed_names(new).cpu(), strict=True))
        nothing = torch.zeros_like(next(iter(self._names.values())))
        return torch.stack([nothing if text is None else self._names[text] for text in texts])
