_base_ = ["sact_r50_kinetics_5w5s.py"]
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(shot=1))
