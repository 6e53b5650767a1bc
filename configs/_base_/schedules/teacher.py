# 30,000 steps of 4 source images. Methods with a teacher spend the first 10,000 on burn-in.
train_cfg = dict(type='IterBasedTrainLoop', max_iters=30000, val_interval=5000)
schedule_iters = 30000  # With another max_iters, all step counts are scaled from this length.
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')

optim_wrapper = dict(
    optimizer=dict(type='SGD', lr=0.01, momentum=0.9, weight_decay=1e-4),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=500)]
auto_scale_lr = dict(enable=False, base_batch_size=8)
