# Bi-MHM: the bidirectional mean Hausdorff metric.
model = dict(type="FewShotRecognizer", neck=None, head=dict(type="BiMHMHead"))
