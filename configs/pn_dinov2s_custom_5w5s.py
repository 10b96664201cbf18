_base_ = ["ridge_dinov2s_custom_5w5s.py"]
model = dict(head=dict(_delete_=True, type="PNHead"))
