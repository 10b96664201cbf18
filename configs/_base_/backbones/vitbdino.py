# ViT-B/16, self-supervised with DINO on ImageNet-1K.
backbone = dict(type="timm.vit_base_patch16_224.dino", pretrained=True, lr_mult=0.1)
