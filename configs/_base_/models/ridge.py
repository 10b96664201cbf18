# Motion ridge: for a frozen backbone and no training set.
model = dict(type="FewShotRecognizer", neck=None, head=dict(type="MotionRidgeHead"))
