# Ablation of SA-CT: no conditional positional encoding.
model = dict(type="FewShotRecognizer", neck=dict(type="TMixer"), head=dict(type="SCAHead", cpe=False))
