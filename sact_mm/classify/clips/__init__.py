"""Labelling whole clips: fitting a head to the examples, calibrating its scores, and answering unknown."""
