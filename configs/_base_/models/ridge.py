# Motion ridge: for a frozen backbone and no training set.
model = dict(type="FewShotRecognizer", head=dict(type="MotionRidgeHead"))
