# TEAM: learned pattern tokens gather a clip's frames, and are compared with no alignment.
model = dict(type="FewShotRecognizer", head=dict(type="TEAMHead"))
