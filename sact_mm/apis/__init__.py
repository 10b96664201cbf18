"""Recognising a user's own actions from a few clips."""

from sact_mm.apis.inferencer import FewShotInferencer

__all__ = ["FewShotInferencer"]
