_base_ = [
    "_base_/models/ridge.py",
    "_base_/backbones/dinov2s.py",
    "_base_/datasets/custom.py",
    "_base_/schedules/sgd_metric.py",
    "_base_/default_runtime.py",
]
model = dict(backbone=dict(_base_.pop("backbone"), frozen=True))
# The whole frame, not its centre: an action may be at the side.
_base_.val_dataloader.dataset.pipeline[1] = _base_.test_dataloader.dataset.pipeline[1] = dict(type="Squash", size=224)
