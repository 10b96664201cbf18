# Ablation of SA-CT: no TMixer.
model = dict(type="FewShotRecognizer", neck=None, head=dict(type="SCAHead"))
