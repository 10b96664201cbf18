_base_ = [
    "_base_/models/sact.py",
    "_base_/backbones/tiny.py",
    "_base_/datasets/demo.py",
    "_base_/schedules/adamw.py",
    "_base_/default_runtime.py",
]
model = dict(backbone=_base_.pop("backbone"), head=dict(key_dim=32, value_dim=32), image_size=48)
