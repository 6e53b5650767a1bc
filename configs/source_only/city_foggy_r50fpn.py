_base_ = [
    '../_base_/models/r50_fpn.py',
    '../_base_/datasets/city_foggy.py',
    '../_base_/schedules/teacher.py',
    '../_base_/default_runtime.py',
]

train_dataloader = dict(sampler=dict(num_source=4))
