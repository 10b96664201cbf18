_base_ = [
    "_base_/models/team.py",
    "_base_/backbones/vitb.py",
    "_base_/datasets/ucf.py",
    "_base_/schedules/team.py",
    "_base_/default_runtime.py",
]
_base_.merge(_base_.pop("recipes").vitb[_base_.benchmark])
model = dict(backbone=dict(_base_.pop("backbone"), lr_mult=1))  # The recipe has one rate for all weights.
