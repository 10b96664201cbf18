"""Accuracy, intervals and comparisons. Everything here knows numbers only.

``sact_mm.evaluation.metric`` holds the registered metric. It is not imported here, so that
comparing results need not load torch.
"""
