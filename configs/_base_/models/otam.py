# OTAM: ordered temporal alignment.
model = dict(type="FewShotRecognizer", neck=None, head=dict(type="OTAMHead"))
