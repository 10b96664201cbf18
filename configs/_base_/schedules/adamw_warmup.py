# For fine-tuning SA-CT on a pretrained backbone. It goes with three settings of the model:
# backbone.frozen_statistics, head.learned_scale and head.zero_cpe.
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=3e-4, weight_decay=0.05, fused=True),
    # The backbone learns at 1e-4, times its own lr_mult.
    paramwise_cfg=dict(custom_keys={"backbone.network": dict(lr_mult=1 / 3)}),
)
param_scheduler = [dict(type="WarmUpLinearLR", warm_up=0.1, by_epoch=False)]
