_base_ = [
    "_base_/models/strm.py",
    "_base_/backbones/r50.py",
    "_base_/datasets/ucf.py",
    "_base_/schedules/sgd.py",
    "_base_/default_runtime.py",
]
model = dict(backbone=_base_.pop("backbone"))
# STRM's own scripts, by data set.
if not _base_.train_dataloader.dataset.data_root.endswith("kinetics100"):
    _base_.train_dataloader.dataset.query = 4
if not _base_.train_dataloader.dataset.data_root.endswith("ssv2_full"):
    _base_.train_dataloader.dataset.episodes = 20_000
    _base_.optim_wrapper.optimizer.lr = 1e-4
