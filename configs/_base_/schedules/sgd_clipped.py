# TRX's recipe, with the gradient's norm clipped. SA-CT's first gradients on a ViT are ten times those on
# a ResNet, and diverge at this rate without it. Later gradients are mostly below the limit.
_base_ = ["sgd.py"]
optim_wrapper = dict(clip_grad=dict(max_norm=200))
