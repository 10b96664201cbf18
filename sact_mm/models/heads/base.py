"""The contract between a few-shot method and everything else."""

import warnings
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sact_mm.models.features import Features


class FewShotHead(nn.Module, ABC):
    """A few-shot method: embed each clip alone, then match embeddings.

    Args:
        in_channels: The backbone's channel count. The recognizer fills it in.
        num_frames: The frames of a clip that reach the head. The recognizer fills it in.

    Attributes:
        uses_tokens: Set it False if ``embed`` reads only ``features.pooled``; less is then kept in memory.
    """

    uses_tokens = True

    def __init__(self, in_channels: int, num_frames: int) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.num_frames = num_frames

    @abstractmethod
    def embed(self, features: Features) -> Tensor:
        """Compute everything that depends on one clip alone, as one tensor ``(clip, ...)``."""

    @abstractmethod
    def match(self, query: Tensor, support: Tensor, support_labels: Tensor) -> Tensor:
        """Score each query against each class. No state is kept.

        Args:
            query: Embeddings, ``(query, ...)``.
            support: Embeddings, ``(support, ...)``; shots may differ by class.
            support_labels: Labels ``0..way-1`` as int64 in any order, ``(support,)``. They stay on
                the CPU, so that reading the way never waits for the GPU.

        Returns:
            Logits, ``(query, way)``; column ``i`` belongs to label ``i``.
        """

    def loss(self, query: Tensor, support: Tensor, support_labels: Tensor, query_labels: Tensor) -> Tensor:
        """Return the cross-entropy of ``match``, summed over the queries."""
        return F.cross_entropy(self.match(query, support, support_labels), query_labels, reduction="sum")

    def match_episodes(self, query: Tensor, support: Tensor, support_labels: Tensor) -> Tensor:
        """Run ``match`` over a leading episode axis. All episodes share ``support_labels``."""
        if len(query) > 1:
            try:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", message="There is a performance drop")
                    return torch.vmap(self.match, in_dims=(0, 0, None))(query, support, support_labels)
            except RuntimeError as error:
                # A head may write in place or branch on its inputs, which vmap cannot follow.
                if "vmap" not in str(error):
                    raise
        return torch.stack([self.match(*pair, support_labels) for pair in zip(query, support, strict=True)])
