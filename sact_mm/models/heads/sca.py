"""SA-CT: Zhang et al., "On the Importance of Spatial Relations for Few-shot Action Recognition", ACM MM 2023."""

import math
from typing import Literal

import torch
from einops import rearrange, reduce
from mmaction.registry import MODELS
from pydantic import PositiveInt
from torch import Tensor, nn

from sact_mm.models.features import Features
from sact_mm.models.heads.base import FewShotHead
from sact_mm.models.heads.cross_attention import CrossAttention, arrange_support, squared_norm

# The deviation of a query's logits at which a learned scale starts: the softmax is then neither flat nor saturated.
START_DEVIATION = 2.0


@MODELS.register_module()
class SCAHead(FewShotHead):
    """Spatial cross-attention: each query patch finds its match anywhere in a class's frames.

    Args:
        key_dim: Channels of queries and keys.
        value_dim: Channels of values.
        cpe: Add the conditional positional encoding, a depthwise 3 x 3 convolution.
        zero_cpe: Start that convolution at zero, so that it adds no noise to pretrained features.
        learned_scale: Multiply the logits by a factor that trains. ``start_scale`` gives it its first value.
        distance: ``per_frame`` averages the frames' squared distances (the paper's Fig. 3);
            ``frame_mean`` averages the residuals over frames first (its Eq. 6).
        query_chunk: The most queries to match at once.
    """

    free_settings = ("query_chunk", "zero_cpe")

    def __init__(
        self,
        in_channels: int,
        num_frames: int,
        *,
        key_dim: PositiveInt = 1152,
        value_dim: PositiveInt = 1152,
        cpe: bool = True,
        zero_cpe: bool = False,
        learned_scale: bool = False,
        distance: Literal["per_frame", "frame_mean"] = "per_frame",
        query_chunk: PositiveInt = 25,
    ) -> None:
        super().__init__(in_channels, num_frames)
        self.distance = distance
        self.query_chunk = query_chunk
        self.cpe = nn.Conv2d(in_channels, in_channels, 3, padding=1, groups=in_channels) if cpe else None
        self.cross = CrossAttention(in_channels, key_dim, value_dim)
        if zero_cpe and self.cpe is not None:
            for weight in self.cpe.parameters():
                nn.init.zeros_(weight)
        self.log_scale = nn.Parameter(torch.zeros(())) if learned_scale else None

    @torch.no_grad()
    def start_scale(self, logits: Tensor) -> None:
        """Set the learned scale from the first training episode's logits, ``(query, way)``."""
        deviation = logits.float().std(1).mean().item()
        if self.log_scale is not None and deviation > 0:
            self.log_scale.add_(math.log(START_DEVIATION / deviation))

    def embed(self, features: Features) -> Tensor:
        """Return keys and values, ``(clip, time, row, col, key_dim + value_dim)``."""
        tokens = features.tokens
        if self.cpe is not None:
            position = self.cpe(rearrange(tokens, "clip time row col dim -> (clip time) dim row col"))
            tokens = tokens + rearrange(position, "(clip time) dim row col -> clip time row col dim", clip=len(tokens))
        return self.cross.project(tokens)

    def prepare(self, support: Tensor, support_labels: Tensor) -> dict[str, Tensor]:
        return arrange_support(support.flatten(2, 3), support_labels)

    def score(self, query: Tensor, state: dict[str, Tensor]) -> Tensor:
        logits = []
        for part in query.split(self.query_chunk):
            residuals = self.cross.residuals(part.flatten(2, 3), state)
            if self.distance == "frame_mean":
                residuals = residuals.mean(1, keepdim=True)
            logits.append(-reduce(squared_norm(residuals), "way time query patch -> query way", "mean"))
        if self.log_scale is None:
            return torch.cat(logits)
        return torch.cat(logits) * self.log_scale.exp()

    def attention(self, query: Tensor, support: Tensor, support_labels: Tensor) -> Tensor:
        """Return the weights of ``match``, ``(query, way, time, patch, shot, support patch)``.

        Patches are numbered row by row.
        """
        return self.cross.weights(query.flatten(2, 3), self.prepare(support, support_labels))
