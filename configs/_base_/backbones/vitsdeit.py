# ViT-S/16, supervised with the DeiT recipe on ImageNet-1K.
backbone = dict(type="timm.deit_small_patch16_224.fb_in1k", pretrained=True, lr_mult=0.1)
