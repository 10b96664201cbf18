# Ablation of SA-CT: no TMixer.
model = dict(type="FewShotRecognizer", head=dict(type="SCAHead"))
