_base_ = [
    "_base_/models/cues.py",
    "_base_/models/steps.py",
    "_base_/backbones/dinov2s.py",
    "_base_/datasets/custom.py",
    "_base_/schedules/sgd_metric.py",
    "_base_/default_runtime.py",
]
model = dict(backbone=dict(_base_.pop("backbone"), frozen=True))
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(pipeline=[dict(type="ReadAction")]))
