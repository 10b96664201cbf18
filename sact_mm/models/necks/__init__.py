"""Modules between the backbone and the head."""

from sact_mm.models.necks.tmixer import TMixer

__all__ = ["TMixer"]
