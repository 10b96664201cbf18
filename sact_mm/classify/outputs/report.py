"""One self-contained HTML page of predictions, timelines, their accuracy and the check of the examples."""

import base64
import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup

from sact_mm.classify.answers import Answer, Prediction, strip
from sact_mm.classify.examples.check import describe_check
from sact_mm.classify.examples.example import Example
from sact_mm.classify.outputs.accuracy import Figures, describe_figures, share
from sact_mm.classify.outputs.timeline_view import short_clock, timeline_view
from sact_mm.classify.outputs.writers import UNKNOWN, clock
from sact_mm.video import VideoError, read_clip
from sact_mm.video.scaling import resize

TEMPLATES = Path(__file__).with_name("page")
THUMBNAIL = 112
TOP_SCORES = 5
# Each doubtful example that is shown costs a decoding, and nobody looks through more.
MOST_DOUBTFUL = 40
# So many examples of a clip's class are shown. With one of another class they fill a row.
NEAREST = 2


def _squares(frames: Sequence[np.ndarray]) -> str:
    return strip([resize(frame, THUMBNAIL, THUMBNAIL) for frame in frames])


def _breakable(name: str) -> Markup:
    """Escape a name or a path, and let a line end after each of its parts."""
    return Markup("<wbr>").join(re.split(r"(?<=[/\\_])", name))


class Report:
    """Collects answers, keeping only small pictures of each."""

    def __init__(self, classifier: Any) -> None:
        self.classifier = classifier
        self._shown: list[dict[str, Any]] = []
        self._pictures: dict[str, tuple[int, str | None]] = {}

    def add(self, answer: Answer) -> None:
        shown: dict[str, Any] = {"trace": answer.trace}
        if answer.frames is not None:
            scores = answer.prediction["pred_scores"]
            ranked = sorted(scores, key=lambda name: -scores[name])
            best = shown["best"] = next(name for name in ranked if name not in self.classifier.background)
            shown["strip"] = _squares(answer.frames)
            shown["top"] = [(name, scores[name]) for name in ranked[:TOP_SCORES]]
            if answer.embedding is not None:
                examples = self.classifier.clips.nearest(answer.embedding, len(self.classifier.examples))
                own = [each for each in examples if each.label == best][:NEAREST]
                other = [each for each in examples if each.label != best][:1]
                shown["nearest"], shown["rival"] = list(map(self._example, own)), list(map(self._example, other))
        self._shown.append(shown)

    def _sources(self, check: dict[str, Any]) -> list[str]:
        """Name the recordings, annotation files or folders that gave the examples, as far as they are known."""
        if "events" in check:
            return [name for name in check["recordings"] if name]
        # An exported classifier keeps no paths.
        places, files = getattr(self.classifier.clips, "places", {}), getattr(self.classifier.clips, "files", [])
        folders = [Path(source).parent for source, _ in places.values() if not isinstance(source, np.ndarray)]
        return sorted(map(os.path.relpath, {*folders, *(path for path, _ in files)}))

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
        timed = any("segments" in each for each in predictions)
        finished = not any("partial" in each for each in predictions)
        # With marked recordings, asking for the classifier of clips runs a large model that a timeline does not need.
        check = self.classifier.check() if timed else self.classifier.clips.check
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
                # Whoever has stopped a run does not want to wait for more decoding.
                videos[-1]["timeline"] = timeline_view(prediction, videos[-1]["trace"], path, read_frames=finished)
            counts.update(prediction.get("counts", [] if "error" in prediction else [prediction.get("pred_class")]))
            seconds.update(prediction.get("seconds", {}))
        script = (TEMPLATES / "report.js").read_text(encoding="utf-8")
        environment = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True)
        environment.globals.update(clock=clock, short_clock=short_clock, share=share, unknown=UNKNOWN)
        environment.filters["breakable"] = _breakable
        hues = {name: round(210 + at * 137.5) % 360 for at, name in enumerate(self.classifier.classes)}
        return environment.get_template("report.html").render(
            videos=videos,
            timed=timed,
            written=datetime.now().astimezone(),
            sources=self._sources(check),
            actions=[name for name in self.classifier.classes if name not in self.classifier.background],
            thresholds=self.classifier.thresholds(),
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
