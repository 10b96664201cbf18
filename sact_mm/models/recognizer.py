"""The model: a backbone, an optional neck and a few-shot head."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import torch
from mmaction.registry import MODELS
from mmengine.model import BaseModel
from pydantic import Field
from torch import Tensor

from sact_mm.errors import UserError
from sact_mm.models.backbones import FrameEncoder
from sact_mm.models.features import Embedding, Features, TrainingClips, count_clips, map_tensors, take
from sact_mm.models.heads import FewShotHead
from sact_mm.utils.parts import build_part, check_arguments, part_settings

MOST_FRAMES, LARGEST_SIDE = 512, 2048


def episode_labels(way: int, count: int, device: torch.device | None = None) -> Tensor:
    """Label ``count`` clips that come class by class."""
    return torch.arange(count, device=device) // (count // way)


@MODELS.register_module()
class FewShotRecognizer(BaseModel):
    """Embeds each clip alone, and scores queries by matching embeddings.

    Args:
        backbone: The arguments of ``FrameEncoder``. The neck and head take their channels and frames from it.
        head: The config of a ``FewShotHead``.
        neck: The config of a module from ``Features`` to ``Features``, such as ``TMixer``.
        num_frames: The frames of a clip.
        image_size: The side of a frame in pixels.

    Attributes:
        settings: All that decides what given weights compute, with defaults filled in.
    """

    def __init__(
        self,
        backbone: dict[str, Any],
        head: dict[str, Any],
        neck: dict[str, Any] | None = None,
        num_frames: Annotated[int, Field(ge=1, le=MOST_FRAMES)] = 8,
        image_size: Annotated[int, Field(ge=1, le=LARGEST_SIDE)] = 224,
    ) -> None:
        super().__init__()
        if not isinstance(backbone.get("type"), str):
            raise UserError("model.backbone needs a type, such as 'timm.resnet50.tv_in1k'.")
        self.num_frames, self.image_size = num_frames, image_size
        sizes = {"image_size": image_size, "num_frames": num_frames}
        check_arguments(FrameEncoder, "model.backbone", backbone, **sizes)
        if clash := [name for name, value in sizes.items() if backbone.get(name, value) != value]:
            raise UserError(f"model.backbone.{clash[0]} follows from model.{clash[0]}: set that one alone.")
        self.backbone = FrameEncoder(**{**backbone, **sizes})
        if neck and not self.backbone.has_grid:
            raise self._no_grid("model.neck")
        given = {"in_channels": self.backbone.out_channels, "num_frames": self.backbone.out_frames}
        self.neck = build_part(MODELS, "model.neck", neck, **given) if neck else None
        given["num_frames"] = getattr(self.neck, "out_frames", given["num_frames"])
        self.head: FewShotHead = build_part(MODELS, "model.head", head, **given)
        if self.uses_tokens and not self.backbone.has_grid:
            raise self._no_grid(type(self.head).__name__)
        self.settings = {
            "backbone": self.backbone.settings,
            "neck": part_settings(MODELS, "model.neck", neck, **given) if neck else None,
            "head": part_settings(MODELS, "model.head", head, **given),
            **sizes,
        }

    def _no_grid(self, part: str) -> UserError:
        return UserError(
            f"{part} needs a grid of patches, but {self.backbone.settings['type']} gives none, or one of 1 x 1. "
            "Choose another backbone, or no neck and a head that reads pooled features, such as PNHead."
        )

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    @property
    def uses_tokens(self) -> bool:
        return self.neck is not None or self.head.uses_tokens

    @property
    def needs_training(self) -> bool:
        """Whether any weight is random until a checkpoint is loaded."""
        loaded = [self.backbone, self.neck] if self.backbone.with_neck else [self.backbone]
        parts = (part for part in self.children() if part not in loaded)
        return not self.backbone.pretrained_whole or any(w.requires_grad for part in parts for w in part.parameters())

    def init_weights(self) -> None:
        """Load the backbone's pretrained weights, and call ``init_weights`` of each other part that has one."""
        for part in self.children():
            getattr(part, "init_weights", lambda: None)()

    def set_training_classes(self, names: Sequence[str]) -> None:
        """Tell the head the training classes. Weights that it makes for them join the others' device and mode."""
        self.head.set_training_classes(list(names))
        self.head.to(self.device).train(self.training)

    def features(
        self,
        clips: Tensor,
        extras: dict[str, Tensor] | None = None,
        *,
        support: int | None = None,
        encode: Callable[..., Features] | None = None,
    ) -> Features:
        """Run the backbone on uint8 ``(clip, time, height, width, RGB)``.

        Args:
            extras: What the pipeline gave beside the frames.
            support: In training, how many clips come before the queries. BatchNorm then sees each side
                apart, and shuffled, since a batch of one class would give the queries' labels away.
            encode: Runs the backbone in its place, as the engine does to recompute and compile.
        """
        if clips.shape[1:4] != (self.num_frames, self.image_size, self.image_size):
            raise UserError(
                f"The pipeline gives {clips.shape[1]} frames of {clips.shape[3]} x {clips.shape[2]}, but "
                f"model.num_frames is {self.num_frames} and model.image_size is {self.image_size}."
            )
        encode = encode or self.backbone
        if support is None or not self.backbone.batch_norms():
            return encode(clips).with_extras(extras)
        order = torch.cat([torch.randperm(support), support + torch.randperm(len(clips) - support)])
        order, back = torch.stack([order, order.argsort()]).to(clips.device, non_blocking=True)
        shuffled = encode(*(clips[side] for side in order.tensor_split([support])))
        return map_tensors(lambda each: each.index_select(0, back), shuffled).with_extras(extras)

    def embed_features(self, features: Features) -> Embedding:
        """Run the neck and ``head.embed``."""
        if self.uses_tokens and not features.tokens.shape[2]:
            raise self._no_grid("model.neck" if self.neck else type(self.head).__name__)
        return self.head.embed(features if self.neck is None else self.neck(features).with_extras(features.extras))

    def embed(self, clips: Tensor, extras: dict[str, Tensor] | None = None) -> Embedding:
        """Embed uint8 ``(clip, time, height, width, RGB)`` for ``head.match``."""
        return self.embed_features(self.features(clips, extras))

    def forward(self, inputs: Tensor | Features, data_samples: Any = None, mode: str = "tensor") -> Any:  # type: ignore
        """Embed clips (``tensor``), or give an episode's logits (``predict``) or its terms of loss (``loss``).

        Args:
            inputs: Clips or their features. An episode's come support first, class by class, and then the queries.
            data_samples: For an episode, a dict with its ``way`` and ``shot``. It may have the pipeline's ``extras``;
                the ``names`` of its classes, as text or as ``head.embed_names`` gave them; their numbers among
                the training ``classes``; and ``encode`` and ``embed``, to run in place of those steps.
        """
        if mode == "tensor":
            return self.embed_features(inputs) if isinstance(inputs, Features) else self.embed(inputs)
        return {"predict": self.predict, "loss": self.loss}[mode](inputs, data_samples)

    def predict(self, inputs: Tensor | Features, data_samples: dict[str, Any]) -> Tensor:
        """Return an episode's logits, ``(query, way)``."""
        _, embeddings = self._embed_episode(inputs, data_samples)
        return self.head.match(*self._sides(embeddings, data_samples))

    def loss(self, inputs: Tensor | Features, data_samples: dict[str, Any]) -> dict[str, Tensor]:
        """Return an episode's terms of loss. Its queries come class by class, and reach the head shuffled."""
        features, embeddings = self._embed_episode(inputs, data_samples)
        query, support, labels = self._sides(embeddings, data_samples)
        way, queries = data_samples["way"], count_clips(query)
        order = torch.randperm(queries).to(self.device, non_blocking=True)
        query = map_tensors(lambda each: each.index_select(0, order), query)
        loss = self.head.loss(query, support, labels, episode_labels(way, queries, self.device)[order])
        if not self.head.defines("clip_losses"):
            return loss if isinstance(loss, dict) else {"loss": loss}
        own = torch.cat([labels, episode_labels(way, queries)])
        classes = torch.as_tensor(data_samples["classes"])[own].to(self.device, non_blocking=True)
        pixels = None if isinstance(inputs, Features) else inputs
        more = self.head.clip_losses(TrainingClips(embeddings, features, classes, pixels, self.backbone.std, queries))
        terms = loss if isinstance(loss, dict) else {"loss_match": loss}
        if twice := terms.keys() & more.keys():
            raise UserError(f"{type(self.head).__name__} gives {min(twice)!r} from both loss and clip_losses.")
        return {**terms, **more}

    def _embed_episode(self, inputs: Tensor | Features, episode: dict[str, Any]) -> tuple[Features, Embedding]:
        if not isinstance(inputs, Features):
            count = episode["way"] * episode["shot"]
            inputs = self.features(inputs, episode.get("extras"), support=count, encode=episode.get("encode"))
        return inputs, episode.get("embed", self.embed_features)(inputs)

    def _sides(self, embeddings: Embedding, episode: dict[str, Any]) -> tuple[Embedding, Embedding, Tensor]:
        """Return the queries, the support and its labels."""
        count = episode["way"] * episode["shot"]
        support, labels = take(embeddings, slice(count)), episode_labels(episode["way"], count)
        if self.head.uses_names:
            names = episode["names"]
            rows = names if isinstance(names, Tensor) else self.head.embed_names(names)
            support = self.head.with_names(support, labels, rows)
        return take(embeddings, slice(count, None)), support, labels
