_base_ = [
    "_base_/models/sact.py",
    "_base_/backbones/r50.py",
    "_base_/datasets/hmdb.py",
    "_base_/schedules/sgd_clipped.py",
    "_base_/default_runtime.py",
]
model = dict(backbone=_base_.pop("backbone"))
