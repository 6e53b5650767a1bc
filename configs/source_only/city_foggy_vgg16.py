_base_ = [
    '../_base_/models/vgg16.py',
    '../_base_/datasets/city_foggy.py',
    '../_base_/schedules/mega_cda.py',
    '../_base_/default_runtime.py',
]

val_evaluator = test_evaluator = dict(variant='voc07')
