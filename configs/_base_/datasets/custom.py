_base_ = ["episodes.py"]
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(data_root="{{$SACT_DATA:data}}/custom", decoder="pyav")
)
# No flip: your labels may depend on direction.
_base_.train_dataloader.dataset.pipeline.pop()
