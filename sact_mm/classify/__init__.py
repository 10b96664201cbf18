"""Labelling clips and finding events from a user's own examples. The documented names are in ``sact_mm.apis``."""
