"""A backbone small enough to train on a laptop's CPU."""

from collections.abc import Sequence
from itertools import pairwise

from mmaction.registry import MODELS
from torch import nn


@MODELS.register_module()
class TinyConvNet(nn.Sequential):
    """One 3 x 3 convolution of stride 2, with BatchNorm and ReLU, for each entry of ``channels``."""

    def __init__(self, channels: Sequence[int] = (8, 16, 32)) -> None:
        super().__init__()
        for before, after in pairwise([3, *channels]):
            self.extend([nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)])
