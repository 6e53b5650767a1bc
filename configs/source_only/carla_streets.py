_base_ = [
    '../_base_/models/r18_light.py',
    '../_base_/datasets/carla_streets.py',
    '../_base_/schedules/streets.py',
    '../_base_/default_runtime.py',
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=1)))
