_base_ = [
    '../_base_/models/r50_c4.py',
    '../_base_/datasets/city_foggy.py',
    '../_base_/schedules/gpa.py',
    '../_base_/default_runtime.py',
]

train_dataloader = dict(sampler=dict(num_source=3))
val_evaluator = test_evaluator = dict(variant='voc')
