_base_ = [
    "_base_/models/cues.py",
    "_base_/models/steps.py",
    "_base_/backbones/xclip.py",
    "_base_/datasets/custom.py",
    "_base_/schedules/sgd_metric.py",
    "_base_/default_runtime.py",
]
model = dict(backbone=dict(_base_.pop("backbone"), frozen=True), head=dict(text_encoder="microsoft/xclip-base-patch32"))
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(pipeline=[dict(type="ReadAction")]))
