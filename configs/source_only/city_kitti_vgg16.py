_base_ = [
    '../_base_/models/vgg16.py',
    '../_base_/datasets/city_kitti.py',
    '../_base_/schedules/mega_cda.py',
    '../_base_/default_runtime.py',
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=1)))
val_evaluator = test_evaluator = dict(variant='voc07')
