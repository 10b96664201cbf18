_base_ = [
    "_base_/models/pn.py",
    "_base_/backbones/dinov2s.py",
    "_base_/datasets/ucf.py",
    "_base_/schedules/sgd_metric.py",
    "_base_/default_runtime.py",
]
model = dict(backbone=dict(_base_.pop("backbone"), frozen=True))
