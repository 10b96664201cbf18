# ViT-S/16, self-supervised with DINO on ImageNet-1K.
backbone = dict(type="timm.vit_small_patch16_224.dino", pretrained=True, lr_mult=0.1)
