"""Motion ridge, this project's head for frozen features and no training set."""

from itertools import product

import torch
import torch.nn.functional as F
from einops import einsum
from mmaction.registry import MODELS
from torch import Tensor

from sact_mm.errors import UserError
from sact_mm.models.features import Features
from sact_mm.models.heads.base import FewShotHead
from sact_mm.models.heads.ops import at_least_float32, full_precision, membership

MIXES = [[part / 4 for part in mix] for mix in product(range(5), repeat=3) if sum(mix) == 4]
ONE_SHOT_MIXES = [[0.75, 0.25, 0.0]]


@MODELS.register_module()
class MotionRidgeHead(FewShotHead):
    """Ridge regression on three cues: what a clip shows, what moves in it, and how it changes.

    Mixes of the cues are weighted by their leave-one-out error on the support. It has no parameters.

    Args:
        ridge: The regulariser.
    """

    def __init__(self, in_channels: int, num_frames: int, *, ridge: float = 0.1) -> None:
        super().__init__(in_channels, num_frames)
        if num_frames < 2:
            raise UserError("MotionRidgeHead needs model.num_frames of 2 or more.")
        self.ridge = ridge

    def embed(self, features: Features) -> Tensor:
        """Return appearance, motion and trend at unit length, ``(clip, 3, dim)``."""
        tokens, frames = map(at_least_float32, features)
        motion = tokens.var(1, correction=0).clamp_min(1e-24).sqrt().mean((1, 2))
        half = frames.shape[1] // 2
        trend = frames[:, -half:].mean(1) - frames[:, :half].mean(1)
        return F.normalize(torch.stack([frames.mean(1), motion, trend], dim=1), dim=-1)

    def match(self, query: Tensor, support: Tensor, support_labels: Tensor) -> Tensor:
        member = membership(support_labels).to(support.dtype)
        count, way = member.shape
        mixes = torch.tensor(MIXES if count > way else ONE_SHOT_MIXES, dtype=support.dtype)
        mixes, targets = (x.to(support.device, non_blocking=True) for x in (mixes, member - member.mean(0)))
        centre = support.mean(0)
        query, support = F.normalize(query - centre, dim=-1), F.normalize(support - centre, dim=-1)

        def kernel(clips: Tensor) -> Tensor:
            grams = einsum(clips, support, "clip cue dim, support cue dim -> cue clip support")
            return einsum(mixes, grams, "mix cue, cue clip support -> mix clip support") + 1

        with full_precision(support):
            penalty = self.ridge * torch.eye(count, dtype=support.dtype, device=support.device)
            inverse = torch.linalg.inv_ex(kernel(support) + penalty).inverse
            duals = inverse @ targets
            errors = (duals / inverse.diagonal(dim1=1, dim2=2)[..., None]).square().sum((1, 2))
            weights = (-count / 2 * errors.log()).softmax(0)
            return einsum(weights, kernel(query) @ duals, "mix, mix query way -> query way")
