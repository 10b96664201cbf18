"""The backbone as the recognizer sees it: uint8 frames in, features out, in passes that fit."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from einops import rearrange
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from sact_mm.errors import UserError
from sact_mm.models.backbones.libraries import build_network, run_network
from sact_mm.models.backbones.weights import load_pretrained

# Without gradients, a CPU is fastest on few frames at a time, and a GPU on many.
INFERENCE_PIXELS = {"cpu": 8 * 224**2, "cuda": 256 * 224**2}


class FrameEncoder(nn.Module):
    """An image network that encodes each frame alone. Its arguments are the keys of ``model.backbone``.

    Args:
        type: ``timm.<name>``, ``mmpretrain.<class>`` or a class of MMAction2.
        image_size: The side of a frame, for networks that must know it. The recognizer fills it in.
        pretrained: A file, a URL or a Hugging Face name; True for the weights that a timm name stands
            for, which is the default when the name has a tag. MMEngine's ``init_cfg`` works too.
        frozen: Train nothing in it, and keep it in eval mode.
        lr_mult: Its learning rate over the head's.
        bn_frames: The most frames in a BatchNorm batch. It shapes the result, so memory never changes it.
        mean: Pixel mean, 0 to 255. By default that of timm's weights, or else ImageNet's.
        std: Pixel deviation, likewise.
        options: Passed to the network.

    Attributes:
        pass_frames: The most frames in a training pass, if the network has no BatchNorm.
        kept_frames: Frames whose activations wait for the backward pass. The others are recomputed.
        training_pass: Replaces ``encode`` in training; the engine puts a compiled one here.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        type: str,
        image_size: int,
        *,
        pretrained: str | bool | None = None,
        frozen: bool = False,
        lr_mult: float = 1.0,
        bn_frames: int = 50,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        options.pop("_scope_", None)
        if type.endswith("TIMMBackbone"):  # MMPreTrain's wrapper would load its weights unchecked.
            type = f"timm.{options.pop('model_name')}"
        init_cfg = options.get("init_cfg") or []
        self.prefix = "backbone."
        for init in [init_cfg] if isinstance(init_cfg, dict) else init_cfg:
            if init["type"] == "Pretrained":
                pretrained, self.prefix = init["checkpoint"], init.get("prefix", "backbone").rstrip(".") + "."
                options.pop("init_cfg", None)
        self.settings = {"type": type, **options}
        self.frozen, self.lr_mult, self.bn_frames = frozen, lr_mult, bn_frames
        self.network: Any = build_network(type, options, image_size)
        if frozen:
            self.network.requires_grad_(False)

        known = getattr(self.network, "pretrained_cfg", {})
        if pretrained is True or (pretrained is None and type.startswith("timm.") and type.count(".") > 1):
            pretrained = (known.get("hf_hub_id") or "").partition("@")[0] or known.get("url")
            if not pretrained:
                raise UserError(f"model.backbone.pretrained: no weights are known for {type}. Give a file or a URL.")
        self.source = str(pretrained) if pretrained else None
        if std is not None and max(std) <= 1 and mean is not None and 0 < max(mean) <= 1:
            raise UserError(f"model.backbone.mean and std are on the scale 0 to 255; got {mean} and {std}.")
        for name, given, usual in (("mean", mean, IMAGENET_DEFAULT_MEAN), ("std", std, IMAGENET_DEFAULT_STD)):
            values = [255.0 * value for value in known.get(name, usual)] if given is None else given
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

        self.pass_frames = self.kept_frames = math.inf
        self.training_pass: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
        self.out_channels = self._probe_channels(image_size)
        self.network.to(memory_format=torch.channels_last)
        self.train()

    def _probe_channels(self, image_size: int) -> int:
        if hasattr(self.network, "pretrained_cfg"):
            return self.network.num_features
        self.eval()
        try:
            with torch.no_grad():
                return self.encode(torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8))[1].shape[-1]
        except (RuntimeError, ValueError, AssertionError) as error:
            raise UserError(f"model.backbone must encode single frames of {image_size} pixels: {error}") from error

    def init_weights(self) -> None:
        """Load the pretrained weights. A checkpoint makes this, and so any download, needless."""
        if self.source is not None:
            load_pretrained(self.network, self.source, self.prefix)
        elif not hasattr(self.network, "pretrained_cfg"):
            getattr(self.network, "init_weights", lambda: None)()

    def train(self, mode: bool = True) -> "FrameEncoder":
        return super().train(mode and not self.frozen)

    def batch_norms(self) -> list[Any]:
        """List the layers that use and track the statistics of their batch now."""
        return [module for module in self.modules() if isinstance(module, _BatchNorm) and module.training]

    def encode(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Run one pass on uint8 ``(frame, height, width, RGB)``, which is channels-last already."""
        images = rearrange((frames - self.mean) / self.std, "frame height width rgb -> frame rgb height width")
        return run_network(self.network, images)

    def forward(self, *batches: Tensor) -> tuple[Tensor, Tensor]:
        """Encode batches of frames, which never share a BatchNorm batch, and join the results.

        Returns:
            Tokens ``(frame, row, col, dim)`` and pooled features ``(frame, dim)``.
        """
        learning = self.training and torch.is_grad_enabled()
        if self.batch_norms():
            most: float = self.bn_frames
        elif learning:
            most = self.pass_frames
        else:
            most = INFERENCE_PIXELS.get(batches[0].device.type, 64 * 224**2) // math.prod(batches[0].shape[1:3])
        passes = [
            part for batch in batches for part in batch.tensor_split(max(1, math.ceil(len(batch) / max(1, most))))
        ]
        encode = self.training_pass if learning and self.training_pass else self.encode
        # The last passes are kept: the backward pass frees them before it recomputes the others.
        remaining, outputs = sum(map(len, passes)), []
        for frames in passes:
            if learning and remaining > self.kept_frames:
                outputs.append(checkpoint(encode, frames, use_reentrant=False, context_fn=self._contexts))
            else:
                outputs.append(encode(frames))
            remaining -= len(frames)
        tokens, pooled = zip(*outputs, strict=True)
        return torch.cat(tokens), torch.cat(pooled)

    def _contexts(self) -> tuple[Any, Any]:
        return nullcontext(), self.statistics_kept()

    @contextmanager
    def statistics_kept(self) -> Iterator[None]:
        """Undo what a pass does to the BatchNorm statistics, so that recomputing does not count frames twice."""
        # `.data` hides the write from autograd, which saves these buffers but does not read them in training.
        buffers = [buffer.data for norm in self.batch_norms() for buffer in norm.buffers()]
        saved = [buffer.clone() for buffer in buffers]
        try:
            yield
        finally:
            if buffers:
                torch._foreach_copy_(buffers, saved)
