"""A classifier in one ONNX file. Nothing here needs torch or OpenMMLab."""

import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from sact_mm.classify.examples.example import Example
from sact_mm.classify.predictor import Clip, Predictor, Verdict
from sact_mm.errors import UserError
from sact_mm.motion import MOTION_VERSION, read_action, survey
from sact_mm.video import Source, choose_frames, read_clip
from sact_mm.video.scaling import resize

FORMAT = 1
KEY = "sact_mm.exported"
# ONNX Runtime's errors share no base class but Exception.
FAILURES = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.InvalidProtobuf,
    runtime.NotImplemented,
)


def _threads() -> int:
    """Follow ``OMP_NUM_THREADS``, as torch does, or else the cores that this process may use; 0 is all."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0


def _providers(device: str | None) -> list[Any]:
    kind, _, number = str(device or "cpu").partition(":")
    if kind == "cpu":
        return ["CPUExecutionProvider"]
    if kind != "cuda" or not (number or "0").isdecimal():
        raise UserError(f"The device must be cpu, cuda or cuda:N; got {device}.")
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise UserError("An exported classifier needs onnxruntime-gpu, in place of onnxruntime, to run on a GPU.")
    return [("CUDAExecutionProvider", {"device_id": int(number or 0)}), "CPUExecutionProvider"]


class ExportedClassifier(Predictor):
    """Classifies clips and finds events as ``FewShotInferencer`` does, from the file that ``sact export`` wrote.

    Args:
        device: By default the CPU.
        show_progress: Show bars on stderr during long work.
    """

    def __init__(self, path: str | Path, device: str | None = None, *, show_progress: bool = False) -> None:
        if not Path(path).is_file():
            raise UserError(f"{path} does not exist.")
        self.path, self.show_progress, self.sources = path, show_progress, {}
        options, providers = onnxruntime.SessionOptions(), _providers(device)
        options.log_severity_level, options.intra_op_num_threads = 4, _threads()
        # Threads that wait by spinning would slow the decoding beside them.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.session = onnxruntime.InferenceSession(path, options, providers)
            stored = json.loads(self.session.get_modelmeta().custom_metadata_map[KEY])
            if stored["format"] > FORMAT or stored["motion_version"] > MOTION_VERSION:
                raise UserError(f"{path} was exported by a later sact_mm. Upgrade sact_mm.")
            self.classes, self.background, self.rejects = stored["classes"], stored["background"], stored["rejects"]
            self.examples = [Example(**each) for each in stored["examples"]]
            self._check, self._reading = stored["check"], stored["reading"]
        except UserError:
            raise
        except (*FAILURES, KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged, or was not written by `sact export`.") from error

    def check(self) -> dict[str, Any]:
        return self._check

    def read(self, source: Source, fps: float | None = None, *, trim: bool = True) -> Clip:
        settings = dict(self._reading)
        if settings.pop("type") == "ReadAction":
            return read_action(source, fps, **{**settings, "trim": trim and settings["trim"]})
        choose = partial(choose_frames, count=settings["num_frames"])
        clip = read_clip(source, choose, short_side=settings["short_side"], fps=fps)
        frames = [resize(frame, settings["size"], settings["size"]) for frame in clip.frames]
        return {"imgs": frames, "extras": {}, "seconds": clip.seconds, **survey(frames)}

    def score(self, clips: Sequence[Clip]) -> list[Verdict]:
        names, verdicts = [each.name for each in self.session.get_inputs()], []
        for clip in clips:
            given = {"frames": np.stack(clip["imgs"]), **clip["extras"]}
            scores, familiarity, embedding = self.session.run(None, {name: given[name][None] for name in names})
            verdicts.append(Verdict(scores[0].astype(float), float(familiarity[0]), embedding))
        return verdicts

    def nearest(self, embedding: Any, count: int = 3) -> list[Example]:
        """Return no examples: the file does not hold their embeddings."""
        return []

    def _fixed(self, *args: Any, **options: Any) -> NoReturn:
        raise UserError(f"{self.path} is exported and cannot change. Change the saved classifier, and export it again.")

    add = fit = save = _fixed
