"""Following whatever moves in a recording, and describing its flow."""

import math

import numpy as np

from sact_mm.motion import histograms
from sact_mm.motion.change import to_grey
from sact_mm.motion.footage import GAP
from sact_mm.utils.opencv import cv2
from sact_mm.video.scaling import resize, resize_quickly

# The seconds over which the subject's place is averaged, short enough to keep up with a runner, and those for its
# size, long enough that the window does not close in on a hand when the body comes to rest.
PLACE_SECONDS, SIZE_SECONDS = 0.25, 2.0
# The window reaches this many deviations from the centre of the change, which holds a person with a small margin.
REACH = 2.4
# The window's least side as a share of the picture's shorter one. A smaller one would only enlarge blur.
SMALLEST = 0.15
# Flow is matched on this many pixels, however large the window is. So a far subject is seen as well as a near one.
FLOW_AREA = 96 * 96
# The picture is divided into this many rows and columns, to say where the flow is.
GRID = 4


class Subject:
    """The place and the size of what moves, in the pixels of ``small_grey``. They stay as they are while it rests."""

    def __init__(self, width: int, height: int) -> None:
        self.picture = np.array([width, height], float)
        self.centre, self.deviation = self.picture / 2, self.picture / 2
        self._place_mass = self._size_mass = 0.0
        self._matcher = histograms.new_matcher()

    def follow(self, change: np.ndarray, seconds: float) -> None:
        """Take in the change of the last ``seconds``. Each moment counts by how much has changed in it."""
        moments = cv2.moments(change)
        mass = moments["m00"]
        self._place_mass = self._place_mass * math.exp(-seconds / PLACE_SECONDS) + mass
        self._size_mass = self._size_mass * math.exp(-seconds / SIZE_SECONDS) + mass
        if mass:
            centre = np.array([moments["m10"], moments["m01"]]) / mass + 0.5
            variance = np.array([moments["mu20"], moments["mu02"]]) / mass + 1
            self.centre = self.centre + mass / self._place_mass * (centre - self.centre)
            self.deviation = np.sqrt(self.deviation**2 + mass / self._size_mass * (variance - self.deviation**2))

    @property
    def size(self) -> float:
        """The side of a square around the subject, over the picture's shorter side."""
        return float(2 * REACH * self.deviation.max() / self.picture.min())

    @property
    def window(self) -> np.ndarray:
        """That square within the picture, as shares ``((left, top), (right, bottom))``."""
        side = np.minimum(max(self.size, SMALLEST) * self.picture.min(), self.picture)
        corner = np.clip(self.centre - side / 2, 0, self.picture - side)
        return np.array([corner, corner + side]) / self.picture

    def describe(
        self, before: np.ndarray, after: np.ndarray, change: np.ndarray, seconds: float
    ) -> dict[str, np.ndarray]:
        """Return histograms ``(row, col, direction)`` of the flow between two RGB frames, where they have changed.

        ``place`` is on a grid over the whole picture. The others are those of ``histograms``.
        """
        window = self.window
        extent = (window[1] - window[0]) * self.picture
        zoom = math.sqrt(FLOW_AREA / extent.prod())
        width, height = np.maximum((extent * zoom).round().astype(int), 16).tolist()  # DIS takes no fewer.
        pair = [resize_quickly(to_grey(crop(frame, window)), width, height) for frame in (before, after)]
        # Neighbouring pixels have nearly the same flow, so every second one of every second row is counted.
        flow = self._matcher.calc(*pair, None)[::2, ::2] * np.float32(GAP / seconds)  # type: ignore[call-overload]
        smooth = cv2.GaussianBlur(pair[0].astype(np.float32), (0, 0), 1)
        gradient = np.dstack([cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)])[::2, ::2] / 8
        # The change marks edges alone. Blurring it fills in the limbs between them.
        changed = cv2.GaussianBlur(resize(crop(change, window), flow.shape[1], flow.shape[0]), (0, 0), 0.8)
        speed = np.maximum(histograms.length_of(flow) - histograms.LEAST_FLOW, 0)
        weight = np.minimum(2 * changed, 1) * (changed > 0.05) * np.sqrt(speed)

        shares = (np.indices(weight.shape)[::-1].transpose(1, 2, 0) + 0.5) / weight.shape[::-1]
        places = (window[0] + shares * (window[1] - window[0])).astype(np.float32)
        x, y = ((places * self.picture - self.centre) / self.deviation).astype(np.float32).transpose(2, 0, 1)
        pixels = float(np.hypot(*self.deviation)) * zoom
        around = histograms.histograms(histograms.Field(flow, gradient, weight), x, y, pixels)
        moving, middles = weight > 0, (np.arange(GRID) + 0.5) / GRID
        cols, rows = (histograms.nearness(each, middles, 0.5 / GRID) for each in places[moving].T)
        place = ((weight[moving] * rows)[:, None] * cols) @ histograms.direction_bins(flow[moving], 0)
        # A count is an area times the root of a speed, so it grows with a length to the power of 2.5.
        scaled = {name: counts / pixels**2.5 for name, counts in around.items()}
        return {**scaled, "place": place / (zoom * math.sqrt(self.picture.prod())) ** 2.5}


def crop(image: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Cut a ``Subject.window`` out of an image of any size."""
    corners = window * (image.shape[1], image.shape[0])
    (left, top), (right, bottom) = np.floor(corners[0]).astype(int), np.ceil(corners[1]).astype(int)
    return image[top:bottom, left:right]
