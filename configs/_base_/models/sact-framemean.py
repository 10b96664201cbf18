# Ablation of SA-CT: the distance as the paper's Eq. 6 has it.
model = dict(type="FewShotRecognizer", neck=dict(type="TMixer"), head=dict(type="SCAHead", distance="frame_mean"))
