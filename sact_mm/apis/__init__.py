"""Recognising a user's own actions from a few clips."""

import sact_mm.compat  # noqa: F401
from sact_mm.apis.inferencer import FewShotInferencer

__all__ = ["FewShotInferencer"]
