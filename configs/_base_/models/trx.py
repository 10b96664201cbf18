# TRX: cross-attention between pairs and triples of frames.
model = dict(type="FewShotRecognizer", head=dict(type="TRXHead"))
