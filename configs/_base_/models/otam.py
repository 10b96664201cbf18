# OTAM: ordered temporal alignment.
model = dict(type="FewShotRecognizer", head=dict(type="OTAMHead"))
