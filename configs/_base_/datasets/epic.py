_base_ = ["custom.py"]  # No flip, as for your own data.
benchmark = "epic_kitchens"
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(data_root="{{$SACT_DATA:data}}/epic_kitchens"))
