"""Scoring answers against what the videos really show."""

from sact_mm.classify.outputs.truth import Truth

__all__ = ["Truth"]
