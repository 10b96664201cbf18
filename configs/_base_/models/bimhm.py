# Bi-MHM: the bidirectional mean Hausdorff metric.
model = dict(type="FewShotRecognizer", head=dict(type="BiMHMHead"))
