# ViT-B/16, the image tower of OpenAI's CLIP.
backbone = dict(type="timm.vit_base_patch16_clip_quickgelu_224.openai", pretrained=True, lr_mult=0.1)
