# Ablation of SA-CT: TMixer keeps every frame.
model = dict(type="FewShotRecognizer", neck=dict(type="TMixer", reduce_frames=False), head=dict(type="SCAHead"))
