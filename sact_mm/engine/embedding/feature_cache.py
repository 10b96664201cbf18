"""A frozen backbone's features on disk: one safetensors file a clip."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from sact_mm.models import Features
from sact_mm.models.backbones import FrameEncoder
from sact_mm.models.features import map_tensors, take
from sact_mm.utils.cache import DiskCache
from sact_mm.utils.code import code_digest

FORMAT = 2


def weights_digest(module: nn.Module) -> str:
    """Return the SHA-256 of a module's weights and buffers."""
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


class FeatureCache(DiskCache):
    """A clip's features by key."""

    def get(self, key: str) -> Features | None:
        """Return a clip's features, or None if they are absent or damaged."""
        try:
            tensors = load(self.read(key) or b"")
            return Features(tensors.pop("tokens"), tensors.pop("pooled"), dict(sorted(tensors.items())))
        except (SafetensorError, KeyError):
            return None

    def put(self, key: str, features: Features) -> None:
        """Store a clip's features if there is room."""
        if not self.full:
            tensors = {**features.extras, "tokens": features.tokens, "pooled": features.pooled}
            self.write(key, save({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}))


def open_cache(settings: dict[str, Any] | None, backbone: FrameEncoder, precision: str) -> FeatureCache | None:
    """Open the cache that a config's ``feature_cache`` describes, for a backbone whose weights are loaded."""
    if settings is None:
        return None
    weights, code = weights_digest(backbone), code_digest(backbone.modules())
    return FeatureCache([FORMAT, [weights, code, backbone.settings, precision, backbone.mean.device.type]], **settings)


def cached_features(
    cache: FeatureCache | None, clips: Tensor, keys: Sequence[str], compute: Callable[[Tensor], Features]
) -> Features:
    """Return the backbone's features of a batch of clips, from the cache if it holds them all.

    Args:
        keys: Each clip's ``pixels_digest``. The key is what the backbone sees, so no change to a file, a decoder
            or a transform can leave an entry stale.
    """
    found = [cache.get(key) if cache.touch(key) else None for key in keys] if cache else [None]
    if all(each is not None for each in found):
        return map_tensors(lambda *parts: torch.stack(parts).to(clips.device), *found)
    features = compute(clips)
    for at, key in enumerate(keys if cache else ()):
        assert cache is not None
        cache.put(key, take(features, at))
    return features
