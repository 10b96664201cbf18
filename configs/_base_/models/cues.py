# Cue ridge: for a frozen backbone and no training set. It gains from the flow of `ReadAction`.
model = dict(type="FewShotRecognizer", head=dict(type="CueRidgeHead", ridge=0.05, over_time=True))
