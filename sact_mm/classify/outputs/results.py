"""Collecting a run's answers, and writing them however the run ends."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sact_mm.classify.answers import Answer, Prediction
from sact_mm.classify.outputs import writers
from sact_mm.classify.outputs.accuracy import Figures
from sact_mm.classify.outputs.ownership import write_output
from sact_mm.classify.outputs.report import Report
from sact_mm.classify.outputs.targets import STANDARD_OUTPUT, Targets
from sact_mm.classify.outputs.truth import Truth
from sact_mm.utils.files import encode_text, json_text
from sact_mm.utils.terminal import standard_output

# What Ctrl-C, kill and a closed terminal send. Windows has no SIGHUP.
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Results:
    """The answers for some videos.

    Args:
        timed: Whether they are timelines.
        warn: Hears when an output has to go to another file than the one asked for.

    Attributes:
        figures: Against the truth, once written.
        stopped_by: The number of the signal that stopped the run, if one did.
    """

    def __init__(
        self,
        classifier: Any,
        videos: Sequence[str],
        timed: bool,
        targets: Targets,
        truth: Truth | None,
        warn: Callable[[str], None],
    ) -> None:
        self.classifier, self.videos, self.timed, self.targets, self.truth = classifier, videos, timed, targets, truth
        self.predictions: list[Prediction] = []
        self.figures: Figures | None = None
        self.stopped_by: int | None = None
        self._report = Report(classifier) if targets.report else None
        self._warn = warn
        self._ending = False
        self._moved: dict[Path, Path] = {}

    def add(self, answer: Answer) -> None:
        self.predictions.append(answer.prediction)
        if self._report:
            self._report.add(answer)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Write the outputs when the block ends, also by a signal or a failure, unless nothing was answered.

        Each of ``STOP_SIGNALS`` raises ``KeyboardInterrupt`` in the block, unless it is ignored, as under nohup.
        """
        with ExitStack() as stack:
            for number in STOP_SIGNALS:
                if threading.current_thread() is threading.main_thread() and signal.getsignal(number) != signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, self._stop))
            try:
                yield
            finally:
                self._ending = True
                if self.predictions:
                    self._write()

    def _stop(self, number: int, _: object) -> None:
        # A closing terminal sends two signals, and the second must not cut short what the first began.
        if not self._ending:
            self._ending, self.stopped_by = True, number
            raise KeyboardInterrupt

    def _write(self) -> None:
        empty: Prediction = {"segments": [], "events": [], "counts": {}, "seconds": {}}
        empty = empty if self.timed else {"pred_class": None, "pred_score": None, "pred_scores": {}}
        unfinished = [
            {"video": video, **empty, "partial": True, "error": f"The run was stopped before {video}."}
            for video in self.videos[len(self.predictions) :]
        ]
        predictions, targets = self.predictions + unfinished, self.targets
        # The stack writes them last to first, once the truth is in the predictions. One's failure spares the others.
        with ExitStack() as stack:
            if (page := targets.report) and (report := self._report):
                stack.callback(self._put, "report", page, lambda: report.render(page, predictions, self.figures))
            for path, prediction in zip(targets.subtitle_files(self.videos), predictions, strict=False):
                if prediction["segments"]:
                    stack.callback(self._put, "vtt", path, partial(writers.timeline_subtitles, path, prediction))
            if targets.csv:
                stack.callback(self._put, "csv", targets.csv, partial(writers.csv_text, targets.csv, predictions))
            if targets.json:
                stack.callback(self._put, "json", targets.json, partial(json_text, predictions))
            if self.truth:
                self.figures = self.truth.score(predictions, self.classifier)
            if targets.metrics:
                stack.callback(self._put, "metrics", targets.metrics, partial(json_text, self.figures))

    def _put(self, flag: str, path: str | Path, make_text: Callable[[], str]) -> None:
        if path == STANDARD_OUTPUT:
            # A CSV file's byte-order mark is for Excel. The next program in a pipe would take it for part of a name.
            standard_output().write_bytes(encode_text(make_text().removeprefix("\ufeff")))
        elif (place := write_output(flag, Path(path), make_text())) != Path(path):
            self._moved[Path(path)] = place
            self._warn(f"{path} was written or edited during the run, so it is kept. The new answers are in {place}.")

    def describe_stop(self) -> str:
        """Say what an interrupted run has left."""
        if not self.predictions:
            return "Interrupted before any answer; nothing was written."
        kept = [f"part of {each['video']}" for each in self.predictions if "partial" in each]
        if whole := len(self.predictions) - len(kept):
            kept.insert(0, f"{whole} of {len(self.videos)} videos")
        text = f"Interrupted. The results are partial: {' and '.join(kept)}."
        files = [path for path in self.targets.for_videos.values() if path != STANDARD_OUTPUT]
        if files:
            text += f" They are in {', '.join(str(self._moved.get(Path(path), path)) for path in files)}."
        return text
