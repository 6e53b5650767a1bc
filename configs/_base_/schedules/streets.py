# 3,000 steps. Methods spend the first 2,000 on the source alone, so they can share that burn-in.
train_cfg = dict(type='IterBasedTrainLoop', max_iters=3000, val_interval=3000)
schedule_iters = 3000  # With another max_iters, all step counts are scaled from this length.
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')

optim_wrapper = dict(
    optimizer=dict(type='AdamW', lr=2e-4, weight_decay=0.05),
    clip_grad=dict(max_norm=10),
    # These start from scratch after the burn-in, and must keep ahead of the detector.
    paramwise_cfg=dict(custom_keys=dict(discriminator=dict(lr_mult=5), attentions=dict(lr_mult=5))),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.05, by_epoch=False, end=100),
    dict(type='CosineAnnealingLR', eta_min_ratio=0.02, by_epoch=False, begin=2000, end=3000),
]
auto_scale_lr = dict(enable=False, base_batch_size=2)
