_base_ = [
    '../_base_/models/r50_c4.py',
    '../_base_/datasets/sim10k_city.py',
    '../_base_/schedules/gpa.py',
    '../_base_/default_runtime.py',
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=1)))
train_dataloader = dict(sampler=dict(num_source=3))
val_evaluator = test_evaluator = dict(variant='voc')

# The same number of passes, over 10,000 images.
train_cfg = dict(max_iters=66666)
schedule_iters = 66666
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=400),
    dict(type='MultiStepLR', milestones=[40000], gamma=0.1, by_epoch=False),
]
