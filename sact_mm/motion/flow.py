"""How an action moves, as histograms of optical flow around its subject.

Positions and speeds are measured in the subject's own size, so the histograms do not depend on where it is, how
large it is, or what it looks like.
"""

import numpy as np

from sact_mm.motion.action import Action
from sact_mm.motion.footage import GAP, Moment, spread
from sact_mm.motion.framing import median
from sact_mm.motion.histograms import LEAST_FLOW, MIRRORED, MIRRORED_OUTLINE, Field, histograms, length_of, new_matcher
from sact_mm.utils.opencv import cv2

PAIRS, AREA = 24, 128 * 128
# The histograms count every second pixel of every second row.
STRIDE = 2


def _field(action: Action, moment: Moment, matcher: cv2.DISOpticalFlow) -> Field:
    """Measure the flow over ``GAP`` seconds, less the camera's. Flow where the picture stays the same is noise."""
    pair = [action.grey(frame, AREA) for frame in (moment.frame, moment.after)]
    flow = matcher.calc(*pair, None)  # type: ignore[call-overload]
    # Before a plain wall the flow is guesswork, and its median would pass for a camera's.
    camera = np.zeros(2, np.float32) if action.fixed else median(flow[::3, ::3].reshape(-1, 2).T)
    before, after = (cv2.GaussianBlur(frame.astype(np.float32), (0, 0), 1) for frame in pair)
    shift = np.column_stack([np.eye(2), -camera])
    after = cv2.warpAffine(after, shift, after.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    change = cv2.GaussianBlur(np.abs(after - before), (0, 0), 1.5)
    some = np.s_[::STRIDE, ::STRIDE]
    flow = (flow[some] - camera) * (GAP / (moment.gap or GAP))
    changes = np.clip(change[some] / (2 * median(change[::3, ::3].ravel()) + 1.5) - 1, 0, 1)
    gradient = np.dstack([cv2.Sobel(before, -1, 1, 0)[some], cv2.Sobel(before, -1, 0, 1)[some]]) / 8
    return Field(flow, gradient, changes * np.sqrt(np.maximum(length_of(flow) - LEAST_FLOW, 0)))


def describe_flow(action: Action) -> dict[str, np.ndarray]:
    """Return three descriptions, each ``(2, dim)``: of the clip, and of its mirror image.

    ``flow`` is which parts move which way and how fast, ``outline`` the edges and boundaries of what moves, and
    ``course`` how the flow changes from start to end. A still clip's are zero.
    """
    matcher = new_matcher()
    moments = [moment for moment in action.moments if moment.gap and action.moves] or action.moments[:1]
    fields = [_field(action, moments[at], matcher) for at in spread(len(moments), min(PAIRS, len(moments)))]
    if not action.moves:
        fields = [fields[0]._replace(weight=0 * fields[0].weight)]

    # Left and right are measured from each pair's own centre, so that a subject may cross the frame.
    weights = np.stack([field.weight for field in fields])
    totals = weights.sum((1, 2), keepdims=True) + 1e-6
    y, x = STRIDE * np.indices(weights.shape[1:], np.float32)
    x, y = x - (weights * x).sum((1, 2), keepdims=True) / totals, y - (weights * y).sum() / totals.sum()
    width, height = (np.sqrt((weights * each**2).sum() / totals.sum()) + 1 for each in (x, y))
    pairs = [histograms(field, x[at] / width, y / height, np.hypot(width, height)) for at, field in enumerate(fields)]

    def over_time(mirrored: dict[str, np.ndarray]) -> np.ndarray:
        """Return ``(pair, 2, dim)``."""
        parts = []
        for name, bins in mirrored.items():
            counts = np.stack([pair[name] for pair in pairs])
            roots = np.sqrt(counts / (counts.sum() / len(pairs) + 1e-9))
            parts.append(np.stack([roots, roots[:, :, ::-1, bins]], 1).reshape(len(pairs), 2, -1))
        return np.concatenate(parts, -1)

    flow, outline = over_time(MIRRORED), over_time(MIRRORED_OUTLINE)
    falling = 2**0.5 * np.cos(np.pi * (np.arange(len(pairs)) + 0.5) / len(pairs))
    described = {
        "flow": np.hstack([flow.mean(0), flow.std(0)]),
        "outline": np.hstack([outline.mean(0), outline.std(0)]),
        "course": np.tensordot(falling, flow - flow.mean(0), 1) / len(pairs),
    }
    return {name: value.astype(np.float32) for name, value in described.items()}
