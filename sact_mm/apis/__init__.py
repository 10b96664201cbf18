"""Recognising a user's own actions from a few clips. torch is imported only by what needs it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sact_mm.errors import UserError
from sact_mm.utils.install import explain_light_install

if TYPE_CHECKING:
    from sact_mm.classify.inferencer import FewShotInferencer

__all__ = ["FewShotInferencer", "load_classifier"]


def __getattr__(name: str) -> Any:
    if name != "FewShotInferencer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with explain_light_install():
        from sact_mm.classify.inferencer import FewShotInferencer

    return FewShotInferencer


def load_classifier(
    path: str | Path, model: Any = None, weights: Any = None, device: Any = None, *, show_progress: bool = False
) -> Any:
    """Open a saved classifier as ``FewShotInferencer.load`` does, or an exported one, which needs no torch."""
    if Path(path).suffix.lower() == ".onnx":
        from sact_mm.classify.onnx_classifier import ExportedClassifier

        if model is not None or weights is not None:
            raise UserError(f"{path} holds its own model, so it takes no --model and no --weights.")
        return ExportedClassifier(path, device, show_progress=show_progress)
    return __getattr__("FewShotInferencer").load(path, model, weights, device, show_progress=show_progress)
