"""Few-shot methods, one to a file."""

from sact_mm.models.heads.base import FewShotHead
from sact_mm.models.heads.bimhm import BiMHMHead
from sact_mm.models.heads.clipfsar import CLIPFSARHead
from sact_mm.models.heads.cues import CueRidgeHead
from sact_mm.models.heads.d2st import D2STHead
from sact_mm.models.heads.hyrsm import HyRSMHead
from sact_mm.models.heads.molo import MoLoHead
from sact_mm.models.heads.otam import OTAMHead
from sact_mm.models.heads.pn import PNHead
from sact_mm.models.heads.ridge import MotionRidgeHead
from sact_mm.models.heads.sca import SCAHead
from sact_mm.models.heads.strm import STRMHead
from sact_mm.models.heads.team import TEAMHead
from sact_mm.models.heads.trx import TRXHead

__all__ = [
    "BiMHMHead",
    "CLIPFSARHead",
    "CueRidgeHead",
    "D2STHead",
    "FewShotHead",
    "HyRSMHead",
    "MoLoHead",
    "MotionRidgeHead",
    "OTAMHead",
    "PNHead",
    "SCAHead",
    "STRMHead",
    "TEAMHead",
    "TRXHead",
]
