# ResNet-50, supervised on ImageNet-1K: the weights behind the published ResNet-50 results.
backbone = dict(type="timm.resnet50.tv_in1k", pretrained=True)
