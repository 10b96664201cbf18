_base_ = ["custom.py"]  # No flip, as for your own data.
benchmark = "diving48"
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(data_root="{{$SACT_DATA:data}}/diving48"))
