# SA-CT: TMixer, then spatial cross-attention.
model = dict(type="FewShotRecognizer", neck=dict(type="TMixer"), head=dict(type="SCAHead"))
