# ResNet-50, self-supervised with DINO on ImageNet-1K.
backbone = dict(
    type="timm.resnet50",
    pretrained="https://dl.fbaipublicfiles.com/dino/dino_resnet50_pretrain/dino_resnet50_pretrain.pth",
)
