"""What a backbone says about a batch of clips."""

from typing import NamedTuple

from torch import Tensor


class Features(NamedTuple):
    """Each frame's patch tokens, and the backbone's own summary of the frame.

    Attributes:
        tokens: ``(clip, time, row, col, dim)``.
        pooled: ``(clip, time, dim)``: the class token of a ViT, the mean over patches otherwise.
    """

    tokens: Tensor
    pooled: Tensor
