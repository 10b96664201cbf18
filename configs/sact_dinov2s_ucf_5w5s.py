_base_ = [
    "_base_/models/sact.py",
    "_base_/backbones/dinov2s.py",
    "_base_/datasets/ucf.py",
    "_base_/schedules/sgd_clipped.py",
    "_base_/default_runtime.py",
]
model = dict(backbone=dict(_base_.pop("backbone"), frozen=True))
# Only the head trains, on features that are computed once: no random frames, crops or flips.
train_cfg = dict(cached_features=True)
