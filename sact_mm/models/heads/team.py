"""TEAM: matching without temporal alignment (CVPR 2025, arXiv 2504.05956)."""

import torch
import torch.nn.functional as F
from einops import einsum
from mmaction.registry import MODELS
from pydantic import PositiveInt
from torch import Tensor, nn

from sact_mm.models.features import Features
from sact_mm.models.heads.base import FewShotHead
from sact_mm.models.heads.ops import at_least_float32, class_means, full_precision
from sact_mm.models.layers import HEADS, Dropout, Positions, mlp


def token_distances(query: Tensor, classes: Tensor) -> Tensor:
    """Sum the cosine distances of like tokens, ``(..., token, dim)``, giving ``(query, way)``."""
    with full_precision(query):
        query, classes = F.normalize(query, dim=-1), F.normalize(classes, dim=-1)
        return query.shape[1] - einsum(query, classes, "query token dim, way token dim -> query way")


@MODELS.register_module()
class TEAMHead(FewShotHead):
    """Learned pattern tokens gather a clip's frames, and are compared token by token, with no alignment.

    A clip's *instance* tokens have what they gathered added to them, and its *exclusive* tokens have it taken away.
    A query's score for a class depends on the other classes, but on no other query.

    Args:
        tokens: The number of pattern tokens.
        dropout: On the frames, the attention weights and what they gather.
    """

    uses_tokens = False

    def __init__(self, in_channels: int, num_frames: int, *, tokens: PositiveInt = 60, dropout: Dropout = 0.1) -> None:
        super().__init__(in_channels, num_frames)
        self.patterns = nn.Parameter(torch.randn(tokens, in_channels))
        self.positions = Positions(num_frames, in_channels, dropout)
        self.norm, self.dropout = nn.LayerNorm(in_channels), nn.Dropout(dropout)
        self.feed = mlp(in_channels, in_channels, in_channels)

    def embed(self, features: Features) -> Tensor:
        """Return the frame features, ``(clip, time, dim)``: a class's clips are averaged before the attention."""
        return at_least_float32(features.pooled)

    def prepare(self, support: Tensor, support_labels: Tensor) -> dict[str, Tensor]:
        frames = class_means(support, support_labels)
        return {"instance": self._class_tokens(frames, 1), "exclusive": self._class_tokens(frames, -1)}

    def score(self, query: Tensor, state: dict[str, Tensor]) -> Tensor:
        positive, negative = self._distances(query, state)
        return -(positive + negative)

    def loss(self, query: Tensor, support: Tensor, support_labels: Tensor, query_labels: Tensor) -> dict[str, Tensor]:
        positive, negative = self._distances(query, self.prepare(support, support_labels))
        return {
            "loss_positive": F.cross_entropy(-positive, query_labels, reduction="sum"),
            "loss_negative": F.cross_entropy(-negative, query_labels, reduction="sum"),
        }

    def _gather(self, frames: Tensor) -> Tensor:
        """Let each pattern token attend to a clip's frames, giving ``(clip, token, dim)``."""
        frames = self.norm(self.positions(frames))
        # There is one head, but the authors' code scales it as one of eight.
        scores = self.norm(self.patterns) @ frames.mT / (self.in_channels / HEADS) ** 0.5
        return at_least_float32(self.dropout(self.dropout(scores.softmax(-1)) @ frames))

    def _tokens(self, change: Tensor) -> Tensor:
        tokens = self.patterns + change
        return (tokens + self.feed(tokens)).relu()

    def _class_tokens(self, frames: Tensor, sign: int) -> Tensor:
        """Push each class's tokens away from every other class's, as far as the two are alike."""
        plain, way = self._tokens(sign * self._gather(frames)), len(frames)
        if way == 1:
            return plain
        gathered = self._gather(frames)  # In training, with another draw of the dropout.
        total = torch.zeros_like(plain)
        for shift in range(1, way):
            likeness = F.cosine_similarity(plain, plain.roll(shift, 0), dim=-1)[..., None]
            total = total + self._tokens(sign * (gathered + likeness * (gathered - gathered.roll(shift, 0))))
        return total / (way - 1)

    def _distances(self, query: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return how far a query is from being each class, and from being none of the others, ``(query, way)``."""
        gathered = self._gather(query)
        instance, exclusive = self._tokens(gathered), self._tokens(-gathered)
        positive = token_distances(instance, state["instance"])
        if positive.shape[1] == 1:
            return positive, torch.zeros_like(positive)
        one = _largest_of_others(token_distances(exclusive, state["instance"]))
        other = _largest_of_others(token_distances(instance, state["exclusive"]))
        return positive, (one + other) / 2


def _largest_of_others(distances: Tensor) -> Tensor:
    """Give each class of ``(query, way)`` the largest distance of any other class."""
    own = torch.eye(distances.shape[1], dtype=torch.bool, device=distances.device)
    return torch.where(own, -torch.inf, distances[:, None]).amax(-1)
