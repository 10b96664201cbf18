_base_ = [
    "_base_/models/team.py",
    "_base_/backbones/r50.py",
    "_base_/datasets/ucf.py",
    "_base_/schedules/team.py",
    "_base_/default_runtime.py",
]
_base_.merge(_base_.pop("recipes").r50[_base_.benchmark])
model = dict(backbone=_base_.pop("backbone"))
