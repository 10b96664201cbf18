# `classify` finds events with a model of time steps, from optical flow and from this image network.
# With backbone=None it uses the flow alone. With step_model=None it slides a window over the classifier of clips.
step_model = dict(backbone=dict(type="timm.vit_small_patch14_dinov2.lvd142m", pretrained=True), image_size=112)
