"""The backbone as the recognizer sees it: uint8 clips in, features out, in passes that fit."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import torch
from mmaction.registry import MODELS
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from sact_mm.errors import UserError
from sact_mm.models.backbones import tuning
from sact_mm.models.backbones.libraries import build_network, input_layout, run_network
from sact_mm.models.backbones.weights import load_pretrained, named_source, own_meta, pop_init_cfg, trained_statistics
from sact_mm.models.features import Features, join, map_tensors
from sact_mm.utils.parts import build_part, part_settings

# Without gradients, a CPU is fastest on few frames at a time, and a GPU on many.
INFERENCE_PIXELS = {"cpu": 8 * 224**2, "cuda": 256 * 224**2}
THREE = Field(min_length=3, max_length=3)


def training_norms(module: nn.Module) -> list[Any]:
    """List the layers that use the statistics of their batch now."""
    return [each for each in module.modules() if isinstance(each, _BatchNorm) and each.training]


class FrameEncoder(nn.Module):
    """An image or video network. Its arguments are the keys of ``model.backbone``.

    Args:
        type: ``timm.<name>``, ``mmpretrain.<class>``, or a class registered with MMAction2.
        image_size: The side of a frame. The recognizer fills it in.
        num_frames: The frames of a clip. The recognizer fills it in.
        pretrained: A file, a URL or a Hugging Face name; True for the weights that a timm name stands
            for, which is the default when the name has a tag. MMEngine's ``init_cfg`` works too.
        with_neck: Take the model's neck from ``pretrained`` too, which must then be a checkpoint of this project's.
        frozen: Train nothing in the network but what the next three name.
        last_blocks: Train this many blocks at its end, and freeze the rest.
        trainable: Train the weights or modules that these shell patterns name, and freeze the rest.
        added: Patterns for what was added to the network: it trains, and ``pretrained`` may lack it.
        adapter: The config of a module that attaches itself to the network by hooks. It always trains.
        frozen_statistics: Keep the network's BatchNorm statistics as they were loaded. Its weights still train.
        lr_mult: The network's learning rate over the head's.
        bn_frames: The most frames in a BatchNorm batch. It shapes the result, so memory never changes it.
        mean: Pixel mean, 0 to 255. By default that with which ``pretrained`` was trained, or else ImageNet's.
        std: Pixel deviation, likewise.
        options: Passed to the network.

    Attributes:
        mixes_frames: Whether a clip's frames interact. If so, no pass cuts a clip apart.
        out_channels: The width of its features.
        out_frames: Their frames for one clip, which may be fewer than went in.
        has_grid: False if it is known to give no patches.
        source_meta: Once ``pretrained`` is loaded, its ``meta`` if it is a checkpoint of this project's.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        type: str,
        image_size: int,
        num_frames: int = 8,
        *,
        pretrained: str | bool | None = None,
        with_neck: bool = False,
        frozen: bool = False,
        last_blocks: PositiveInt | None = None,
        trainable: Sequence[str] = (),
        added: Sequence[str] = (),
        adapter: dict[str, Any] | None = None,
        frozen_statistics: bool = False,
        lr_mult: NonNegativeFloat = 1.0,
        bn_frames: PositiveInt = 50,
        mean: Annotated[Sequence[float], THREE] | None = None,
        std: Annotated[Sequence[PositiveFloat], THREE] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        options.pop("_scope_", None)
        if type.endswith("TIMMBackbone"):  # MMPreTrain's wrapper would load its weights unchecked.
            type = f"timm.{options.pop('model_name')}"
        pretrained, self.prefix = pop_init_cfg(options, pretrained)
        self.settings = {"type": type, **options}
        self.tuning = {"frozen": frozen, "last_blocks": last_blocks, "trainable": trainable, "added": added}
        self.frozen, self.lr_mult, self.bn_frames, self.added = frozen, lr_mult, bn_frames, added
        self.network: Any = build_network(type, options, image_size, num_frames)
        self.source = named_source(self.network, type, pretrained)
        self.with_neck = with_neck
        self.source_meta: dict[str, Any] | None = None
        self._register_statistics(mean, std)
        self._configured_statistics = self.mean.clone(), self.std.clone()
        self._unstated_statistics = {name for name, given in (("mean", mean), ("std", std)) if given is None}
        self._resting = self._freeze(frozen, last_blocks, trainable)
        if frozen_statistics:
            self.tuning["frozen_statistics"] = True
            self._resting += tuning.pretrained_norms(self.network, added)
        self.layout = input_layout(self.network)
        self.adapter: Any = None
        if adapter:
            given = {"network": self.network, "num_frames": num_frames, "image_size": image_size}
            self.adapter = build_part(MODELS, "model.backbone.adapter", adapter, **given)
            self.settings["adapter"] = part_settings(MODELS, "model.backbone.adapter", adapter, **given)
        self.mixes_frames = self.layout != "frames" or self.adapter is not None
        self.out_channels, self.out_frames, self.has_grid = self._probe(image_size, num_frames)
        if self.layout == "frames" and not any(isinstance(each, nn.Conv3d) for each in self.network.modules()):
            self.network.to(memory_format=torch.channels_last)
        self.train()

    def _register_statistics(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
        if std is not None and max(std) <= 1 and mean is not None and 0 < max(mean) <= 1:
            raise UserError(f"model.backbone.mean and std are on the scale 0 to 255; got {mean} and {std}.")
        known = getattr(self.network, "pretrained_cfg", {})
        for name, given, usual in (("mean", mean, IMAGENET_DEFAULT_MEAN), ("std", std, IMAGENET_DEFAULT_STD)):
            values = [255.0 * value for value in known.get(name, usual)] if given is None else given
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def _freeze(self, frozen: bool, last_blocks: int | None, trainable: Sequence[str]) -> list[nn.Module]:
        """Freeze what was not chosen to train, and return the modules that must stay in eval mode."""
        chosen = tuning.named_weights(self.network, self.added, "added")
        if not (frozen or last_blocks or trainable):
            return []
        chosen |= tuning.named_weights(self.network, trainable, "trainable")
        if last_blocks:
            chosen |= tuning.last_blocks_weights(self.network, last_blocks)
        for name, weight in self.network.named_parameters():
            weight.requires_grad_(name in chosen)
        return list(tuning.resting_modules(self.network))

    def _probe(self, image_size: int, num_frames: int) -> tuple[int, int, bool]:
        """Find the output's channels and frames, and whether it has a grid. A network that states them is not run."""
        if hasattr(self.network, "pretrained_cfg") and hasattr(self.network, "num_features"):
            return self.network.num_features, getattr(self.network, "out_frames", num_frames), True
        self.eval()
        shape = (1, num_frames if self.mixes_frames else 1, image_size, image_size, 3)
        try:
            with torch.no_grad():
                tokens, pooled = self.encode(torch.zeros(shape, dtype=torch.uint8))
        except (RuntimeError, ValueError, AssertionError) as error:
            raise UserError(f"model.backbone fails on {num_frames} frames of {image_size} pixels: {error}") from error
        return pooled.shape[-1], pooled.shape[1] if self.mixes_frames else num_frames, tokens.shape[2] > 0

    @property
    def fixed(self) -> bool:
        """Whether nothing in it trains, so that its features can be stored."""
        return not any(weight.requires_grad for weight in self.parameters())

    @property
    def pretrained_whole(self) -> bool:
        """Whether ``init_weights`` leaves nothing random."""
        return self.source is not None and self.adapter is None and not self.added

    def init_weights(self) -> None:
        """Load the pretrained weights. A checkpoint makes this, and so any download, needless."""
        if self.source is not None:
            content = load_pretrained(self.network, self.source, self.prefix, self.added)
            self.source_meta = own_meta(content)
            if self._unstated_statistics:
                for name, values in trained_statistics(content, self.source).items():
                    if name in self._unstated_statistics:
                        self.get_buffer(name).copy_(torch.tensor(values))
        elif not hasattr(self.network, "pretrained_cfg"):
            getattr(self.network, "init_weights", lambda: None)()
        getattr(self.adapter, "init_weights", lambda: None)()

    def use_configured_statistics(self) -> None:
        """Drop the pixel statistics that ``pretrained`` brought. Classifiers of 0.2.0 were fitted without them."""
        for buffer, configured in zip((self.mean, self.std), self._configured_statistics, strict=True):
            buffer.copy_(configured)

    def train(self, mode: bool = True) -> "FrameEncoder":
        super().train(mode)
        for module in self._resting:
            module.eval()
        return self

    def batch_norms(self) -> list[Any]:
        return training_norms(self)

    def passes_shape_result(self) -> bool:
        """Whether the size of a pass now changes its output, through BatchNorm or the masks that dropout draws."""
        rates = (m.p if isinstance(m, _DropoutNd) else getattr(m, "drop_prob", 0) for m in self.modules() if m.training)
        return any(rates) or bool(self.batch_norms())

    def encode(self, clips: Tensor) -> Features:
        """Run one pass on uint8 ``(clip, time, height, width, RGB)``."""
        # Broadcasting over whole rows is vectorised, and over three colours it is not.
        mean, std = (each.repeat(clips.shape[3]) for each in (self.mean, self.std))
        return run_network(self.network, self.layout, ((clips.flatten(3) - mean) / std).unflatten(3, (-1, 3)))

    def passes(self, batches: Sequence[Tensor], most_frames: float) -> list[Tensor]:
        """Cut batches of clips into passes, which no two batches share. Where frames do not mix, each is a clip."""
        most_frames = self.bn_frames if self.passes_shape_result() else most_frames
        parts: list[Tensor] = []
        for batch in batches:
            batch = batch if self.mixes_frames else batch.flatten(0, 1)[:, None]
            most = max(1, min(most_frames, 2**31) // batch.shape[1])
            parts += batch.tensor_split(math.ceil(len(batch) / most))
        return parts

    def gather(self, outputs: list[Features], clips: int) -> Features:
        """Join the outputs of ``passes``."""
        if self.mixes_frames:
            return join(outputs)
        return map_tensors(lambda each: each[:, 0].unflatten(0, (clips, len(each) // clips)), join(outputs))

    def forward(self, *batches: Tensor) -> Features:
        """Encode batches of uint8 ``(clip, time, height, width, RGB)``, which never share a BatchNorm batch."""
        first = batches[0]
        most = INFERENCE_PIXELS.get(first.device.type, INFERENCE_PIXELS["cuda"]) // math.prod(first.shape[2:4])
        return self.gather([self.encode(part) for part in self.passes(batches, most)], sum(map(len, batches)))
