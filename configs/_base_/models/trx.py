# TRX: cross-attention between pairs and triples of frames.
model = dict(type="FewShotRecognizer", neck=None, head=dict(type="TRXHead"))
