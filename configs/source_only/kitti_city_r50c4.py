_base_ = [
    '../_base_/models/r50_c4.py',
    '../_base_/datasets/kitti_city.py',
    '../_base_/schedules/gpa.py',
    '../_base_/default_runtime.py',
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=1)))
train_dataloader = dict(sampler=dict(num_source=3))
val_evaluator = test_evaluator = dict(variant='voc')

# The same number of passes, over 7,481 images.
train_cfg = dict(max_iters=49874)
schedule_iters = 49874
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=400),
    dict(type='MultiStepLR', milestones=[29924], gamma=0.1, by_epoch=False),
]
