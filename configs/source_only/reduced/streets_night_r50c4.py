_base_ = [
    '../../_base_/models/r50_c4.py',
    '../../_base_/datasets/streets_night.py',
    '../../_base_/schedules/gpa.py',
    '../../_base_/default_runtime.py',
]

# The paper's recipe at a fifth of its length, with anchors halved as the images are.
model = dict(
    rpn_head=dict(anchor_generator=dict(scales=[2, 4, 8, 16])),
    roi_head=dict(bbox_head=dict(num_classes=4)),
)
train_cfg = dict(max_iters=4000, val_interval=4000)
schedule_iters = 4000
_base_.param_scheduler[0].end = 80
_base_.param_scheduler[1].milestones = [2399]
train_dataloader = dict(sampler=dict(num_source=3))
