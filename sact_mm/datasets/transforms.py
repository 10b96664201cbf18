"""The first step of a pipeline, and a resize that crops nothing. MMAction2's transforms do the rest."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from mmaction.registry import TRANSFORMS
from mmcv.transforms import BaseTransform
from mmengine.dataset import Compose
from pydantic import Field, PositiveInt

import sact_mm.compat  # noqa: F401
from sact_mm.datasets.images import MAX_SHORT_SIDE, resize
from sact_mm.utils.opencv import cv2
from sact_mm.utils.parts import build_part
from sact_mm.video import choose_frames, read_clip

Side = Annotated[int, Field(ge=1, le=MAX_SHORT_SIDE)]


def build_pipeline(steps: Sequence[dict[str, Any]]) -> Compose:
    """Build transforms, naming an unknown type or setting."""
    return Compose([build_part(TRANSFORMS, f"pipeline.{at}", step) for at, step in enumerate(steps)])


def frame_results(frames: list[np.ndarray]) -> dict[str, Any]:
    """Describe frames as MMAction2's transforms expect."""
    shape = frames[0].shape[:2]
    sizes = {"img_shape": shape, "original_shape": shape, "clip_len": 1, "num_clips": len(frames)}
    return {"imgs": frames, "modality": "RGB", **sizes}


@TRANSFORMS.register_module()
class ReadClip(BaseTransform):
    """Choose a clip's frames, read them in order and resize their short side.

    They come from the frame store when it holds these very frames at this size, and from the video otherwise.

    Args:
        num_frames: Frames to take.
        short_side: Pixels of the shorter side after resizing.
        jitter: Trim the ends at random, as the protocol does in training. Stored frames are then also decoded
            in a faster, slightly rougher way.
    """

    def __init__(self, num_frames: PositiveInt = 8, short_side: Side = 256, jitter: bool = False) -> None:
        self.num_frames = num_frames
        self.short_side = short_side
        self.jitter = jitter

    def frame_chooser(self) -> Callable[[int], list[int]]:
        """Make one clip's random draws, and return the map from its number of frames to those taken."""
        draws = np.random.random(2).tolist() if self.jitter else []

        def choose(total: int) -> list[int]:
            # The same draws serve each call, so that the frames do not depend on a first, wrong count.
            unit = iter(draws)
            return choose_frames(total, self.num_frames, (lambda n: int(next(unit) * n)) if draws else None)

        return choose

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        choose = self.frame_chooser()
        total, stored, frames = results.get("total_frames"), results.get("stored"), None
        if total and stored is not None and stored.short_side == self.short_side:
            indices = choose(total)
            frames = stored.read(indices, rough=self.jitter)
        results["from_store"] = frames is not None
        if frames is None:
            frames, indices, total, results["seconds"] = read_clip(
                results["filename"],
                choose,
                decoder=results.get("decoder", "pyav"),
                total=total,
                short_side=self.short_side,
                fps=results.get("fps"),
            )
        return {**results, **frame_results(frames), "frame_inds": np.array(indices), "total_frames": total}


@TRANSFORMS.register_module()
class Squash(BaseTransform):
    """Resize the whole frame to a square, so that an action at its side stays in view.

    Args:
        size: The square's side in pixels.
        bilinear: Shrink bilinearly, not by area. That is several times as fast, but aliases below half the size.
    """

    def __init__(self, size: Side = 224, bilinear: bool = False) -> None:
        self.size, self.bilinear = size, bilinear

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if self.bilinear:
            results["imgs"] = [cv2.resize(frame, (self.size, self.size)) for frame in results["imgs"]]
        else:
            results["imgs"] = [resize(frame, self.size, self.size) for frame in results["imgs"]]
        results["img_shape"] = (self.size, self.size)
        return results
