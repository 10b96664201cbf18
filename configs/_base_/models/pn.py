# PN-FSAR: a ProtoNet on averaged frames.
model = dict(type="FewShotRecognizer", head=dict(type="PNHead"))
