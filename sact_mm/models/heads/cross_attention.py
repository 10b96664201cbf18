"""The attention that SA-CT and TRX share: a prototype of each class for each query token.

An embedding here is ``(clip, group, token, key_dim + value_dim)``. A token attends to the tokens
of its own group, over all shots of one class. SA-CT's groups are frames and its tokens patches;
TRX has one group, whose tokens are tuples of frames.
"""

import torch
import torch.nn.functional as F
from einops import einsum, rearrange, repeat
from torch import Tensor, nn

from sact_mm.models.heads.ops import at_least_float32, by_class


class CrossAttention(nn.Module):
    """One attention head whose queries and keys share a projection and a LayerNorm."""

    def __init__(self, in_channels: int, key_dim: int, value_dim: int) -> None:
        super().__init__()
        self.key_dim = key_dim
        self.key = nn.Linear(in_channels, key_dim)
        self.key_norm = nn.LayerNorm(key_dim)
        self.value = nn.Linear(in_channels, value_dim)

    def project(self, tokens: Tensor) -> Tensor:
        """Map ``(..., in_channels)`` to keys and values, ``(..., key_dim + value_dim)``."""
        return self.join(self.key(tokens), self.value(tokens))

    def join(self, keys: Tensor, values: Tensor) -> Tensor:
        """Normalise projected keys and set them beside their values."""
        return torch.cat([self.key_norm(keys).to(values.dtype), values], dim=-1)

    def residuals(self, query: Tensor, support: Tensor, support_labels: Tensor) -> Tensor:
        """Return each prototype minus the query's own value, ``(way, group, query, token, value_dim)``."""
        asks, keys, values, mask = self._arrange(query, support, support_labels)
        prototypes = F.scaled_dot_product_attention(asks, keys, values, attn_mask=mask)
        own = rearrange(query[..., self.key_dim :], "query group token dim -> group query token dim")
        return prototypes.unflatten(2, (len(query), -1)) - at_least_float32(own)

    def weights(self, query: Tensor, support: Tensor, support_labels: Tensor) -> Tensor:
        """Return the attention of ``residuals``, ``(query, way, group, token, shot, source token)``.

        Shots keep their order within the class. Those that a smaller class lacks have weight 0.
        """
        asks, keys, _, mask = self._arrange(at_least_float32(query), at_least_float32(support), support_labels)
        scores = einsum(asks, keys, "way group ask dim, way group key dim -> way group ask key") / self.key_dim**0.5
        if mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf)
        return rearrange(
            scores.softmax(-1),
            "way group (query token) (shot source) -> query way group token shot source",
            query=len(query),
            source=support.shape[2],
        )

    def _arrange(self, query: Tensor, support: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        classes, mask = by_class(support, labels)
        sources = rearrange(classes, "way shot group token dim -> way group (shot token) dim")
        asks = rearrange(query[..., : self.key_dim], "query group token dim -> 1 group (query token) dim")
        if mask is not None:
            mask = repeat(mask, "way shot -> way 1 1 (shot token)", token=support.shape[2])
        return asks.expand(len(sources), -1, -1, -1), sources[..., : self.key_dim], sources[..., self.key_dim :], mask


def squared_norm(residuals: Tensor) -> Tensor:
    """Sum the squares over the last axis, without a second tensor of the residuals' size."""
    return torch.linalg.vector_norm(residuals, dim=-1).square()
