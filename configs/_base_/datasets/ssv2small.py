_base_ = ["episodes.py"]
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(data_root="{{$SACT_DATA:data}}/ssv2_small", decoder="decord")
)
# No flip: labels such as "Pushing something from left to right" depend on direction.
_base_.train_dataloader.dataset.pipeline.pop()
