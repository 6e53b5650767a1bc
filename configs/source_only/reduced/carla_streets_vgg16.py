_base_ = [
    '../../_base_/models/vgg16.py',
    '../../_base_/datasets/carla_streets.py',
    '../../_base_/schedules/mega_cda.py',
    '../../_base_/default_runtime.py',
]

# The paper's recipe at a fifth of its length, with anchors halved as the images are.
model = dict(
    rpn_head=dict(anchor_generator=dict(scales=[4, 8, 16])),
    roi_head=dict(bbox_head=dict(num_classes=1)),
)
train_cfg = dict(max_iters=6000, val_interval=6000)
schedule_iters = 6000
_base_.param_scheduler[0].end = 100
_base_.param_scheduler[1].milestones = [3600]
