"""What a classifier does with long and live video."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sact_mm.classify.answers import Answer, Trace, strip
from sact_mm.classify.events.habits import Habits, Timed
from sact_mm.classify.events.joining import Event, Found
from sact_mm.classify.events.timeline import Timeline
from sact_mm.classify.inputs import Inputs, is_single, list_clips
from sact_mm.errors import UserError
from sact_mm.utils.progress import progress
from sact_mm.video import Frame, VideoError, iter_frames
from sact_mm.video.frame import DEFAULT_RATE, check_size

Given = np.ndarray | tuple[float, np.ndarray] | Frame


def _as_frames(items: Iterable[Given], fps: float) -> Iterator[Frame]:
    before = -math.inf
    for at, item in enumerate(items):
        if not isinstance(item, Frame):
            time, pixels = item if isinstance(item, tuple | list) and len(item) == 2 else (at / fps, item)
            if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
                got = f"{pixels.dtype} {pixels.shape}" if isinstance(pixels, np.ndarray) else type(pixels).__name__
                raise VideoError(f"Frame {at} must be uint8 (height, width, RGB), or a time and that; got {got}.")
            check_size(f"The stream, at frame {at},", pixels.shape[1], pixels.shape[0])
            item = Frame.of(pixels, float(time), float(time) - before if at and time > before else 1 / fps)
        if not before <= item.start < math.inf:
            raise VideoError(f"Frame {at} has the time {item.start} s, after one at {before} s.")
        before = item.start
        yield item


def follow(
    name: str, timeline: Timeline, frames: Iterable[Frame], pictures: bool, tell: Callable[[Event], bool] | None = None
) -> Iterator[Answer]:
    """Search one video, and yield its one result. If it is interrupted, that is still yielded first.

    Args:
        tell: Gets each event as it is found, and returns whether the result is to hold it.
    """
    found: list[tuple[Event, str | None]] = []
    stopped: BaseException | None = None

    def keep(events: Iterable[Found]) -> None:
        for event, shown in events:
            if tell is None or tell(event):
                found.append((event, strip(shown) if pictures and shown else None))

    try:
        keep(timeline.search(frames))
    except (VideoError, KeyboardInterrupt) as error:
        keep(timeline.finish())
        stopped = error
    prediction = {"video": name, **timeline.summary([event for event, _ in found])}
    if stopped is not None and timeline.end:
        cause = str(stopped) if isinstance(stopped, VideoError) else "The run was interrupted."
        prediction.update(partial=True, error=f"{cause} The timeline of {name} stops at {timeline.end:.1f} s.")
    elif isinstance(stopped, VideoError):
        prediction["error"] = str(stopped)
    if stopped is None or "error" in prediction:
        curves = timeline.curves
        scores = dict(zip(timeline.classes, np.transpose(curves.points), strict=False))
        yield Answer(prediction, trace=Trace(curves.origin, curves.step, scores, [picture for _, picture in found]))
    if isinstance(stopped, KeyboardInterrupt):
        raise stopped


class EventFinder:
    """The base of a classifier, which gives it events once it can judge a clip.

    Attributes:
        background: The classes that mean that nothing happens.
    """

    classes: list[str]
    background: list[str]
    examples: Sequence[Timed]
    show_progress: bool = False

    def judge(self, frames: np.ndarray, fps: float) -> tuple[np.ndarray, float]:
        """Return a clip's score for each class, and its familiarity: 1 or more if it shows its top class."""
        raise NotImplementedError

    def new_timeline(self, *, min_score: float | None = None, window: float | None = None) -> Timeline:
        """Set up the search of one video."""
        if not self.examples:
            raise UserError("This classifier has no examples yet. Call fit first.")
        if min_score is not None and not 0 <= min_score <= 1:
            raise UserError(f"The least score must be from 0 to 1; got {min_score}.")
        return Timeline(self.judge, self.classes, Habits.of(self.examples, self.background, window), min_score)

    def timeline(
        self, videos: Inputs, *, min_score: float | None = None, window: float | None = None, fps: float | None = None
    ) -> dict[str, list[dict[str, Any]]]:
        """Find the ``events`` of long videos, with their ``counts`` and ``seconds`` by class, and ``segments``.

        In a batch, a video that cannot be read gets an ``error``. A single one raises ``VideoError``.

        Args:
            min_score: Time that scores less is idle. By default the examples set the bar; 0 labels every moment.
            window: The seconds that the model sees at once; by default an example's.
            fps: The frame rate of arrays and folders of frames.
        """
        predictions = [
            seen.prediction for seen in self.segment_each(videos, min_score=min_score, window=window, fps=fps)
        ]
        if is_single(videos) and len(predictions) == 1 and "error" in predictions[0]:
            raise VideoError(predictions[0]["error"])
        return {"predictions": predictions}

    def segment_each(
        self,
        videos: Inputs,
        *,
        min_score: float | None = None,
        window: float | None = None,
        fps: float | None = None,
        pictures: bool = False,
    ) -> Iterator[Answer]:
        """Make a timeline for each video in turn. With ``pictures``, its trace has frames of each event."""

        def frames(name: str, source: Any) -> Iterator[Frame]:
            read = iter_frames(source, fps)
            frame = None
            for frame in progress(read, "Timeline", unit="frame", leave=False) if self.show_progress else read:
                yield frame
            if frame is None:
                raise VideoError(f"{name} holds no frames.")

        for name, source in list_clips(videos):
            timeline = self.new_timeline(min_score=min_score, window=window)
            yield from follow(name, timeline, frames(name, source), pictures)

    def stream(
        self,
        frames: Iterable[Given],
        *,
        min_score: float | None = None,
        window: float | None = None,
        fps: float | None = None,
    ) -> Iterator[Event]:
        """Yield each event soon after it ends, as ``{start, end, pred_class, pred_score}``.

        Args:
            frames: uint8 ``(height, width, RGB)`` arrays, or pairs ``(seconds, array)``, or a ``LiveSource``.
            fps: The rate of frames that have no time; by default 25.
        """
        if fps is not None and not 0 < fps < math.inf:
            raise UserError(f"The frame rate must be above 0; got {fps}.")
        timeline = self.new_timeline(min_score=min_score, window=window)
        return (found.event for found in timeline.search(_as_frames(frames, fps or DEFAULT_RATE)))
