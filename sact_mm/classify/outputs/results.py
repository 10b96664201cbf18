"""Collecting a run's answers, and writing them however the run ends."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sact_mm.classify.answers import Answer, Prediction
from sact_mm.classify.outputs import writers
from sact_mm.classify.outputs.accuracy import Figures
from sact_mm.classify.outputs.report import Report
from sact_mm.classify.outputs.targets import Targets, check_subtitles
from sact_mm.classify.outputs.truth import Truth
from sact_mm.utils.files import write_json


class Terminated(KeyboardInterrupt):
    """SIGTERM came, and is treated as Ctrl-C is."""


def _terminate(*_: object) -> None:
    raise Terminated


@contextmanager
def _handling(number: signal.Signals, handler: Callable[..., None] | signal.Handlers) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


class Results:
    """The answers for some videos.

    Args:
        timed: Whether they are timelines.

    Attributes:
        figures: Against the truth, once written.
    """

    def __init__(self, classifier: Any, videos: Sequence[str], timed: bool, targets: Targets, truth: Truth | None):
        self.classifier, self.videos, self.timed, self.targets, self.truth = classifier, videos, timed, targets, truth
        self.predictions: list[Prediction] = []
        self.figures: Figures | None = None
        self._report = Report(classifier) if targets.report else None

    def add(self, answer: Answer) -> None:
        self.predictions.append(answer.prediction)
        if self._report:
            self._report.add(answer)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Write the outputs when the block ends, also by Ctrl-C, SIGTERM or a failure, unless nothing was answered."""
        try:
            with _handling(signal.SIGTERM, _terminate):
                yield
        finally:
            with _handling(signal.SIGINT, signal.SIG_IGN), _handling(signal.SIGTERM, signal.SIG_IGN):
                if self.predictions:
                    self._write()

    def _write(self) -> None:
        empty: Prediction = {"segments": [], "events": [], "counts": {}, "seconds": {}}
        empty = empty if self.timed else {"pred_class": None, "pred_score": None, "pred_scores": {}}
        unfinished = [
            {"video": video, **empty, "partial": True, "error": f"The run was stopped before {video}."}
            for video in self.videos[len(self.predictions) :]
        ]
        predictions, targets = self.predictions + unfinished, self.targets

        def subtitles(path: Path, prediction: Prediction) -> None:
            check_subtitles(path)  # It may have been edited while the run lasted.
            writers.write_subtitles(path, prediction)

        with ExitStack() as stack:  # One output's failure spares the others.
            if (page := targets.report) and (report := self._report):
                stack.callback(lambda: report.write(page, predictions, self.figures))
            for path, prediction in zip(targets.subtitle_files(self.videos), predictions, strict=False):
                if prediction["segments"]:
                    stack.callback(subtitles, path, prediction)
            if targets.csv:
                stack.callback(writers.write_csv, targets.csv, predictions)
            if targets.json:
                stack.callback(write_json, targets.json, predictions)
            if self.truth:
                self.figures = self.truth.score(predictions, self.classifier)
            if targets.metrics:
                write_json(targets.metrics, self.figures)

    def describe_stop(self) -> str:
        """Say what an interrupted run has left."""
        if not self.predictions:
            return "Interrupted before any answer; nothing was written."
        whole = sum("partial" not in each for each in self.predictions)
        kept = [f"{whole} of {len(self.videos)} videos"] * bool(whole)
        kept += [f"part of {each['video']}" for each in self.predictions if "partial" in each]
        files = ", ".join(self.targets.for_videos.values())
        return f"Interrupted. The results are partial: {' and '.join(kept)}." + f" They are in {files}." * bool(files)
