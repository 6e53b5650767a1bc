_base_ = [
    '../_base_/models/r50_fpn.py',
    '../_base_/datasets/kitti_city.py',
    '../_base_/schedules/teacher.py',
    '../_base_/default_runtime.py',
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=1)))
train_dataloader = dict(sampler=dict(num_source=4))
