# PN-FSAR: a ProtoNet on averaged frames.
model = dict(type="FewShotRecognizer", neck=None, head=dict(type="PNHead"))
