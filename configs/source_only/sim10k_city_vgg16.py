_base_ = [
    '../_base_/models/vgg16.py',
    '../_base_/datasets/sim10k_city.py',
    '../_base_/schedules/mega_cda.py',
    '../_base_/default_runtime.py',
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=1)))
val_evaluator = test_evaluator = dict(variant='voc07')

# The same number of passes, over 10,000 images.
train_cfg = dict(max_iters=100000)
schedule_iters = 100000
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=500),
    dict(type='MultiStepLR', milestones=[60000], gamma=0.1, by_epoch=False),
]
