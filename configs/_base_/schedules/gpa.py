# GPA's recipe on one GPU: 20 passes over Cityscapes' 2,975 images, 3 a step. Two steps are
# accumulated, in place of the paper's two GPUs.
train_cfg = dict(type='IterBasedTrainLoop', max_iters=19834, val_interval=5000)
schedule_iters = 19834  # With another max_iters, all step counts are scaled from this length.
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')

optim_wrapper = dict(
    optimizer=dict(type='SGD', lr=0.001, momentum=0.9, weight_decay=5e-4),
    clip_grad=dict(max_norm=10),
    accumulative_counts=2,
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=400),
    dict(type='MultiStepLR', milestones=[11900], gamma=0.1, by_epoch=False),
]
auto_scale_lr = dict(enable=False, base_batch_size=6)
