"""What videos really show, as a user states it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from sact_mm.classify.answers import Prediction
from sact_mm.classify.examples.listing import SLACK
from sact_mm.classify.inputs import source_digest
from sact_mm.classify.outputs.accuracy import LEAST_OVERLAP, Figures, clip_figures, event_figures, match_events
from sact_mm.datasets.annotations import Range, has_times, read_annotations, read_labels
from sact_mm.errors import UserError
from sact_mm.video import find_classes


class Classifier(Protocol):
    """What is needed of a classifier."""

    classes: list[str]
    background: list[str]

    @property
    def examples(self) -> Any: ...

    @property
    def recordings(self) -> set[str | None]: ...


class Truth:
    """The classes of clips, from a folder per class or a table, or the events of videos, from an annotation file.

    Args:
        fps: The rate of an annotation file that counts frames.
        overlap: The share of their joint time that an event must have in common with a true one, to be right.

    Attributes:
        timed: Whether it holds events.
        videos: The videos that it speaks of.

    Example:
        >>> truth = Truth("held_out/")
        >>> truth.score(classifier(truth.videos)["predictions"], classifier)["accuracy"]
        92.5
    """

    def __init__(self, path: str | Path, fps: float | None = None, overlap: float = LEAST_OVERLAP) -> None:
        if not 0 <= overlap <= 1:
            raise UserError(f"The overlap must be from 0 to 1; got {overlap}.")
        self.path = path = Path(path)
        self.overlap = overlap
        if not path.exists():
            raise UserError(f"{path} does not exist. The truth is a folder per class, a table or an annotation file.")
        self.timed = not path.is_dir() and has_times(path)
        self._ranges: dict[Path, list[Range]] = {}
        labels: dict[Path, str | None] = {}
        if self.timed:
            for each in read_annotations(path, fps):
                self._ranges.setdefault(each.video.resolve(), []).append(each)
        elif path.is_dir():
            labels = {clip: name for name, clips in find_classes(path).items() for clip in clips}
        else:
            labels = read_labels(path)
        videos = [*labels, *(own[0].video for own in self._ranges.values())]
        self.videos = [str(each.relative_to(Path.cwd()) if Path.cwd() in each.parents else each) for each in videos]
        self._labels = {video.resolve(): name for video, name in labels.items()}

    def _knows(self, video: str) -> bool:
        return Path(video).resolve() in (self._ranges if self.timed else self._labels)

    def check(self, videos: Sequence[str], timed: bool) -> None:
        """Refuse, before the work, a truth that could score none of these videos."""
        if timed != self.timed:
            advice = (
                "holds time ranges, so it needs --timeline" if self.timed else "has no times to score a timeline by"
            )
            raise UserError(f"{self.path} {advice}.")
        if not any(map(self._knows, videos)):
            raise UserError(f"{self.path} names none of the videos; its first is {next(iter(self.videos), 'missing')}.")

    def score(self, predictions: Sequence[Prediction], classifier: Classifier) -> Figures:
        """Add its ``truth`` to each prediction that has one, and return the figures, with ``notes``.

        A true class that the classifier lacks, or that is background, counts as unknown or idle.
        """
        actions = [name for name in classifier.classes if name not in classifier.background]
        read = [each for each in predictions if "error" not in each]
        scored = [each for each in read if self._knows(each["video"])]
        stated, late = set[str | None](), list[str]()
        for each in scored:
            video = Path(each["video"]).resolve()
            if self.timed:
                ranges, end = sorted(self._ranges[video], key=lambda own: own.start), each["segments"][-1]["end"]
                stated.update(own.label for own in ranges)
                each["truth"] = [
                    {"start": own.start, "end": own.end, "label": own.label} for own in ranges if own.label in actions
                ]
                for events in [*each.get("swept", {}).values(), each["events"]]:
                    match_events(events, each["truth"], self.overlap)
                for own in [own for own in ranges if own.label and own.end > end + SLACK][:1]:
                    late.append(f"{own.where}: {own.end:g} s is past the end of the video, {end:.2f} s.")
                    each["note"] = f"{each.get('note', '')} {late[-1]}".lstrip()
            else:
                stated.add(self._labels[video])
                each["truth"] = self._labels[video] if self._labels[video] in actions else None
        if self.timed:
            recordings = classifier.recordings
            taught = sum(Path(each["video"]).name in recordings for each in scored)
        else:
            examples = {example.digest for example in classifier.examples}
            taught = sum(source_digest(Path(each["video"])) in examples for each in scored)
        lacking = sorted(name for name in stated - set(classifier.classes) if name)
        notes = {
            f"Not scored: {len(predictions) - len(read)} with an error.": len(read) < len(predictions),
            f"Not scored: {len(read) - len(scored)} that {self.path} does not name.": len(scored) < len(read),
            f"{taught} of the videos also gave examples, which flatters the figures.": taught,
            f"These have no examples, so they count as unknown or idle: {', '.join(lacking)}.": lacking,
            **dict.fromkeys(late, True),
        }
        figures = (event_figures if self.timed else clip_figures)(scored, actions) if scored else {}
        for each in predictions:
            each.pop("swept", None)
        return {**figures, "notes": [note for note, applies in notes.items() if applies]}
