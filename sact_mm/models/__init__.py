"""The recognizer and its parts. They know tensors only."""

import sact_mm.compat  # noqa: F401
from sact_mm.models.adapters import D2STAdapter
from sact_mm.models.features import Features
from sact_mm.models.heads import (
    BiMHMHead,
    CLIPFSARHead,
    CueRidgeHead,
    D2STHead,
    FewShotHead,
    HyRSMHead,
    MoLoHead,
    MotionRidgeHead,
    OTAMHead,
    PNHead,
    SCAHead,
    STRMHead,
    TEAMHead,
    TRXHead,
)
from sact_mm.models.necks import TMixer
from sact_mm.models.recognizer import FewShotRecognizer

__all__ = [
    "BiMHMHead",
    "CLIPFSARHead",
    "CueRidgeHead",
    "D2STAdapter",
    "D2STHead",
    "Features",
    "FewShotHead",
    "FewShotRecognizer",
    "HyRSMHead",
    "MoLoHead",
    "MotionRidgeHead",
    "OTAMHead",
    "PNHead",
    "SCAHead",
    "STRMHead",
    "TEAMHead",
    "TMixer",
    "TRXHead",
]
