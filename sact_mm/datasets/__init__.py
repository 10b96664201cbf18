"""Prepared data sets, and episodes drawn from them.

``sact_mm.datasets.episodic`` and ``sact_mm.datasets.transforms`` hold the registered components.
They are not imported here, so that preparing data and its worker processes need not load torch.
"""
