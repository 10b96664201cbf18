"""The recognizer and its parts. They know tensors only."""

import sact_mm.compat  # noqa: F401
from sact_mm.models.features import Features
from sact_mm.models.heads import FewShotHead, SCAHead
from sact_mm.models.necks import TMixer

__all__ = ["Features", "FewShotHead", "SCAHead", "TMixer"]
