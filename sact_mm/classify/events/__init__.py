"""Finding events in long and live video. Nothing here needs torch.

Frames become step features (``features``). A scorer gives each step its actions' probabilities: the step model
(``step_model``, fitted by ``training``), or a clip classifier through a sliding window (``windows``). One ``decoder``
turns those into events, and ``timeline`` ties the three together.
"""
