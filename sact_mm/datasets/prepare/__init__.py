"""Turning a raw download, a folder per class or an annotation file into a prepared data set."""

from sact_mm.datasets.prepare.writing import prepare_data

__all__ = ["prepare_data"]
