# MeGA-CDA's recipe: 10 passes over Cityscapes' 2,975 images; the learning rate drops after 6.
train_cfg = dict(type='IterBasedTrainLoop', max_iters=29750, val_interval=5000)
schedule_iters = 29750  # With another max_iters, all step counts are scaled from this length.
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')

optim_wrapper = dict(
    optimizer=dict(type='SGD', lr=0.002, momentum=0.9, weight_decay=5e-4),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=500),
    dict(type='MultiStepLR', milestones=[17850], gamma=0.1, by_epoch=False),
]
auto_scale_lr = dict(enable=False, base_batch_size=2)
