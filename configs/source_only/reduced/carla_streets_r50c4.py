_base_ = [
    '../../_base_/models/r50_c4.py',
    '../../_base_/datasets/carla_streets.py',
    '../../_base_/schedules/gpa.py',
    '../../_base_/default_runtime.py',
]

# The paper's recipe at a fifth of its length, with anchors halved as the images are.
model = dict(
    rpn_head=dict(anchor_generator=dict(scales=[2, 4, 8, 16])),
    roi_head=dict(bbox_head=dict(num_classes=1)),
)
train_cfg = dict(max_iters=4000, val_interval=4000)
default_hooks = dict(checkpoint=dict(interval=1000))
train_dataloader = dict(sampler=dict(num_source=3))
