"""Few-shot methods, one to a file."""

from sact_mm.models.heads.base import FewShotHead
from sact_mm.models.heads.sca import SCAHead

__all__ = ["FewShotHead", "SCAHead"]
