"""Turning a raw download, or a folder per class, into a prepared data set."""

from sact_mm.datasets.prepare.writing import prepare_data

__all__ = ["prepare_data"]
