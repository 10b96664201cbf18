"""A classifier in one ONNX file. Nothing here needs torch or OpenMMLab."""

import base64
import json
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from safetensors.numpy import load

from sact_mm.classify.answers import Clip
from sact_mm.classify.clips.scorer import ClipScorer, Verdict
from sact_mm.classify.events.features import StepReader
from sact_mm.classify.events.step_model import StepModel, StepScorer
from sact_mm.classify.examples.check import describe_check
from sact_mm.classify.examples.example import Example
from sact_mm.classify.predictor import Predictor
from sact_mm.classify.runtime import checksum
from sact_mm.classify.runtime.onnx_session import FAILURES, open_session
from sact_mm.classify.runtime.saved import check_motion_version, understood
from sact_mm.errors import UserError
from sact_mm.motion import read_action, survey
from sact_mm.utils.cache import DiskCache
from sact_mm.video import Source, choose_frames, read_clip
from sact_mm.video.scaling import resize

FORMAT = 2
# The keys of the metadata: the description as JSON, and in base64 the step model's arrays and its backbone's graph.
KEY, STEP_ARRAYS, STEP_BACKBONE = "sact_mm.exported", "sact_mm.step_model", "sact_mm.step_backbone"
_understood = partial(understood, otherwise="was not written by `sact export`", failures=FAILURES)


def _run(path: str | Path, session: Any, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    with _understood(path):
        outputs = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
    if not all(np.isfinite(each).all() for each in outputs):
        raise UserError(f"{path} is damaged: its scores are not finite.")
    return outputs


class ExportedClips(ClipScorer):
    """The file's classifier of clips. It does not hold the examples' embeddings, so it names no nearest ones."""

    def __init__(self, path: str | Path, session: Any, stored: dict[str, Any]) -> None:
        self.path, self.session, self.reading = path, session, stored["reading"]
        self.classes, self.background, self.rejects = stored["classes"], stored["background"], stored["rejects"]
        self.examples, self.check = [Example(**each) for each in stored["examples"]], stored["check"]
        # A file of format 1 has no checksum, so this is where its description is found to be at odds with itself.
        describe_check(self.check)
        labels, width = {each.label for each in self.examples if each.seconds >= 0}, session.get_outputs()[0].shape[1]
        if labels != set(self.classes) or len(labels) != width or not set(self.background) < labels:
            raise ValueError("Each class has examples and a score, and some are actions.")

    def read(self, source: Source, fps: float | None = None, *, trim: bool = True) -> Clip:
        with _understood(self.path):
            settings = dict(self.reading)
            if settings.pop("type") == "ReadAction":
                return read_action(source, fps, **{**settings, "trim": trim and settings["trim"]})
            choose = partial(choose_frames, count=settings["num_frames"])
            clip = read_clip(source, choose, short_side=settings["short_side"], fps=fps)
            frames = [resize(frame, settings["size"], settings["size"]) for frame in clip.frames]
        return {"imgs": frames, "extras": {}, "seconds": clip.seconds, **survey(frames)}

    def score(self, clips: Sequence[Clip]) -> list[Verdict]:
        verdicts = []
        for clip in clips:
            inputs = {name: each[None] for name, each in {"frames": np.stack(clip["imgs"]), **clip["extras"]}.items()}
            scores, familiarity, embedding = _run(self.path, self.session, inputs)
            verdicts.append(Verdict(scores[0].astype(float), float(familiarity[0]), embedding))
        return verdicts


class ExportedClassifier(Predictor):
    """Classifies clips and finds events as ``FewShotInferencer`` does, from the file that ``sact export`` wrote.

    Args:
        device: By default the CPU.
        show_progress: Show bars on stderr during long work.
    """

    def __init__(self, path: str | Path, device: str | None = None, *, show_progress: bool = False) -> None:
        if not Path(path).is_file():
            raise UserError(f"{path} does not exist.")
        self.path, self.device, self.show_progress = path, device, show_progress
        with _understood(path):
            sealed, session = checksum.verify(path), open_session(path, device)
            self._stored = stored = json.loads(session.get_modelmeta().custom_metadata_map[KEY])
            if stored["format"] > FORMAT:
                raise UserError(f"{path} was exported by a later sact_mm. Upgrade sact_mm.")
            if stored["format"] >= 2 and not sealed:
                raise ValueError("It has lost its checksum.")
            check_motion_version(path, stored["motion_version"])
            self._clips = ExportedClips(path, session, stored)
            self.classes, self.background = self._clips.classes, self._clips.background
            self.min_score, self.window = stored.get("min_score"), stored.get("window")

    @property
    def clips(self) -> ExportedClips:
        return self._clips

    def check(self) -> dict[str, Any]:
        return self._stored.get("step_check") or self._clips.check

    def step_scorer(self) -> StepScorer | None:
        return self._step_scorer if self._stored.get("step_model") else None

    @cached_property
    def _step_scorer(self) -> StepScorer:
        with _understood(self.path):
            metadata, backbone = self._clips.session.get_modelmeta().custom_metadata_map, None
            model = StepModel.restore(
                self._stored["step_model"], load(base64.b64decode(metadata[STEP_ARRAYS])), self.path
            )
            if model.settings.weights:
                session = open_session(self.path, self.device, base64.b64decode(metadata[STEP_BACKBONE]))

                def backbone(images: np.ndarray) -> Any:
                    return _run(self.path, session, {"images": images})

            limit = self._stored["cache"]
            cache = None if limit is None else DiskCache(["ONNX", metadata.get(STEP_BACKBONE)], limit_gib=limit)
            return StepScorer(model, StepReader(model.settings, backbone, cache))

    def _fixed(self, *args: Any, **options: Any) -> NoReturn:
        raise UserError(f"{self.path} is exported and cannot change. Change the saved classifier, and export it again.")

    add = fit = save = _fixed
