_base_ = ["sact_mm::sact_tiny_demo_5w5s.py"]
model = dict(backbone=dict(channels=[4, 4]), head=dict(key_dim=4, value_dim=4), image_size=16)
episodes = dict(data_root="prepared", way=2, shot=1, query=1, pipeline=[dict(type="ReadClip", short_side=16)])
train_dataloader = dict(num_workers=0, dataset=dict(episodes, episodes=2))
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(episodes, episodes=10))
