# ViT-B/16, supervised on ImageNet-21K.
backbone = dict(type="timm.vit_base_patch16_224.augreg_in21k", pretrained=True, lr_mult=0.1)
