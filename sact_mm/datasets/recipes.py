"""The sampling and augmentation of the recipes of HyRSM, MoLo, CLIP-FSAR and D²ST-Adapter."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from mmaction.registry import TRANSFORMS
from mmcv.transforms import BaseTransform
from pydantic import Field, NonNegativeFloat, PositiveInt

from sact_mm.datasets.colour import TO_GREY
from sact_mm.datasets.segments import MIDDLE, nearest_choice, segment_frames, window_frames
from sact_mm.datasets.transforms import ReadClip, Side, build_pipeline


@TRANSFORMS.register_module()
class ReadSegments(ReadClip):
    """Read one frame of each of equal segments: a random one with ``jitter``, and else the middle one.

    Args:
        choices: Draw among this many evenly spaced frames of a segment, not among all. The frame store holds 5.
    """

    sample = staticmethod(segment_frames)

    def __init__(
        self,
        num_frames: PositiveInt = 8,
        short_side: Side = 256,
        jitter: bool = False,
        choices: PositiveInt | None = None,
    ) -> None:
        super().__init__(num_frames, short_side, jitter)
        self.choices = choices

    def frame_chooser(self) -> Callable[[int], list[int]]:
        draws = np.random.random(self.num_frames).tolist() if self.jitter else [MIDDLE] * self.num_frames
        if self.jitter and self.choices:
            draws = [nearest_choice(draw, self.choices) for draw in draws]
        return lambda total: self.sample(total, draws)


@TRANSFORMS.register_module()
class ReadWindow(ReadSegments):
    """Read evenly spaced frames of nearly all of a long clip, from a random start with ``jitter``."""

    sample = staticmethod(window_frames)


@TRANSFORMS.register_module()
class QueriesOnly(BaseTransform):
    """Apply some steps to the queries of a training episode, and leave all other clips as they are."""

    def __init__(self, steps: Sequence[dict[str, Any]]) -> None:
        self.steps = build_pipeline(steps)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        return self.steps(results) if results.get("is_query") else results


@TRANSFORMS.register_module()
class RandomColour(BaseTransform):
    """torchvision's ``RandomGrayscale`` and then its ``ColorJitter``, alike on every frame of a training clip.

    This step only draws the changes. They are made after the whole pipeline, on the model's device.

    Args:
        grey: The chance that the clip turns grey.
        brightness: Its factor is drawn from within this of 1, as are those of ``contrast`` and ``saturation``.
        hue: The largest turn of the hue, as a fraction of the colour wheel.
        only_one: Change just one of those four, in place of all in a random order.
    """

    def __init__(
        self,
        *,
        grey: Annotated[float, Field(ge=0, le=1)] = 0,
        brightness: NonNegativeFloat = 0,
        contrast: NonNegativeFloat = 0,
        saturation: NonNegativeFloat = 0,
        hue: Annotated[float, Field(ge=0, le=0.5)] = 0,
        only_one: bool = False,
    ) -> None:
        self.grey, self.only_one = grey, only_one
        reaches = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        self.ranges = {name: (max(0, 1 - reach), 1 + reach) for name, reach in reaches.items() if reach}
        if hue:
            self.ranges["hue"] = (-hue, hue)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        grey = [TO_GREY] if torch.rand(1).item() < self.grey else []
        order = torch.randperm(len(self.ranges)).tolist()
        drawn = [(name, torch.empty(1).uniform_(*limits).item()) for name, limits in self.ranges.items()]
        jitter = [drawn[at] for at in (order[:1] if self.only_one else order)]
        return {**results, "colour_changes": [*results.get("colour_changes", []), *grey, *jitter]}
