# ViT-S/14, self-supervised with DINOv2.
backbone = dict(type="timm.vit_small_patch14_dinov2.lvd142m", pretrained=True, lr_mult=0.1)
