"""One self-contained HTML page of predictions, timelines, their accuracy and the check of the examples."""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2 import Environment, FileSystemLoader

from sact_mm.classify.answers import Answer, Prediction, Trace, strip
from sact_mm.classify.examples.check import describe_check
from sact_mm.classify.examples.example import Example
from sact_mm.classify.outputs.accuracy import Figures, describe_figures, share
from sact_mm.classify.outputs.writers import UNKNOWN, clock, seen_from
from sact_mm.video import VideoError, read_clip
from sact_mm.video.scaling import resize

TEMPLATES = Path(__file__).with_name("page")
THUMBNAIL = 112
TOP_SCORES = 5
# Each doubtful example that is shown costs a decoding, and nobody looks through more.
MOST_DOUBTFUL = 40
# A class that was never found gets a row in a timeline only if it came near.
NOTABLE_SCORE = 0.2
AXIS_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)


def _squares(frames: Sequence[np.ndarray]) -> str:
    return strip([resize(frame, THUMBNAIL, THUMBNAIL) for frame in frames])


def _short_clock(seconds: float) -> str:
    """Write a time as a player does, with tenths where it has them."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours = f"{minutes // 60}:{minutes % 60:02}" if minutes >= 60 else minutes
    return f"{hours}:{tenths / 10:04.1f}".removesuffix(".0")


def _outline(trace: Trace, scores: np.ndarray) -> str:
    """Return an SVG path around a class's scores, in seconds and percent."""
    heights = np.append(np.round(100 * scores).astype(int), 0)
    changes = np.flatnonzero(np.diff(heights, prepend=0))
    return "M0 100" + "".join(f"H{trace.origin + at * trace.step:.3f}V{100 - heights[at]}" for at in changes) + "Z"


def _timeline(prediction: Prediction, trace: Trace, page: str | Path) -> dict[str, Any]:
    end, video = prediction["segments"][-1]["end"], prediction["video"]
    step = next((each for each in AXIS_STEPS if end / each <= 10), end / 10)
    true = Counter(each["label"] for each in prediction.get("truth", []))
    rows = [
        {"name": name, "outline": _outline(trace, scores), "true": true[name]}
        for name, scores in trace.scores.items()
        if prediction["counts"].get(name) or true[name] or scores.max() >= NOTABLE_SCORE
    ]
    # A relative address still plays after the page and the video have moved together.
    path = seen_from(page, os.path.relpath(video)) if os.path.isfile(video) else None
    return {
        "end": end,
        "axis": np.arange(0, 0.97 * end, step).tolist(),
        "rows": rows,
        "address": path and quote(os.fsencode(Path(path).as_posix())),
        "pictures": trace.pictures,
    }


class Report:
    """Collects answers, keeping only small pictures of each."""

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier
        self._shown: list[dict[str, Any]] = []
        self._pictures: dict[str, tuple[int, str | None]] = {}

    def add(self, answer: Answer) -> None:
        shown: dict[str, Any] = {"trace": answer.trace}
        if answer.frames is not None:
            shown["strip"] = _squares(answer.frames)
            shown["top"] = sorted(answer.prediction["pred_scores"].items(), key=lambda item: -item[1])[:TOP_SCORES]
        if answer.embedding is not None:
            shown["nearest"] = [self._example(example) for example in self.classifier.clips.nearest(answer.embedding)]
        self._shown.append(shown)

    def _example(self, example: Example) -> dict[str, Any]:
        """Show an example by a style rule, so that the page holds its picture once however often it is nearest."""
        if (name := example.name) not in self._pictures:
            picture = None
            try:
                if (place := self.classifier.clips.source_of(example)) is not None:
                    clip = read_clip(
                        place[0], lambda total: [total * at // 6 for at in (1, 3, 5)], short_side=THUMBNAIL
                    )
                    picture = _squares(clip.frames)
            except VideoError:
                pass  # It has gone since it was embedded; its name is still shown.
            self._pictures[name] = len(self._pictures), picture
        number, picture = self._pictures[name]
        return {"name": name, "style": f"example-{number}" if picture else None}

    def render(self, path: str | Path, predictions: Sequence[Prediction], figures: Figures | None) -> str:
        """Return the page that is to lie at ``path``. The predictions start with those that were added, in order."""
        check, classes = self.classifier.check(), self.classifier.classes
        doubtful = [each["example"] for each in check["misfiled"]]
        doubtful += [name for pair in check["duplicates"] for name in pair]
        # The check of marked recordings names ranges, which have no clip to show.
        examples = {} if "events" in check else {each.name: each for each in self.classifier.examples}
        doubtful_examples = [
            self._example(examples[name]) for name in dict.fromkeys(doubtful[:MOST_DOUBTFUL]) if name in examples
        ]
        videos, counts, seconds = [], Counter[str | None](), Counter[str]()
        for at, prediction in enumerate(predictions):
            videos.append({**prediction, **(self._shown[at] if at < len(self._shown) else {})})
            if prediction.get("segments") and videos[-1].get("trace"):
                videos[-1]["timeline"] = _timeline(prediction, videos[-1]["trace"], path)
            counts.update(prediction.get("counts", [] if "error" in prediction else [prediction.get("pred_class")]))
            seconds.update(prediction.get("seconds", {}))
        script = (TEMPLATES / "report.js").read_text(encoding="utf-8")
        environment = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True)
        environment.globals.update(clock=clock, short_clock=_short_clock, share=share, unknown=UNKNOWN)
        hues = {name: round(210 + at * 137.5) % 360 for at, name in enumerate(classes)}
        return environment.get_template("report.html").render(
            videos=videos,
            timed=any("segments" in each for each in predictions),
            counts=(+counts).most_common(),
            seconds=seconds,
            figures=figures,
            headline=figures and describe_figures(figures)[0],
            check=check,
            findings=describe_check(check),
            doubtful=doubtful_examples,
            pictures=self._pictures.values(),
            tones={name: f"--tone: {hue} 62%" for name, hue in hues.items() if name not in self.classifier.background},
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
