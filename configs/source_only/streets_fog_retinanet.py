_base_ = [
    '../_base_/models/r18_retinanet.py',
    '../_base_/datasets/streets_fog.py',
    '../_base_/schedules/streets.py',
    '../_base_/default_runtime.py',
]
