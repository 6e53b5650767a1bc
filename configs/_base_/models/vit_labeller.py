# The labeller: r18_light's heads on a frozen ViT. What is None follows from the ViT and the data.
_base_ = 'r18_light.py'

model = dict(
    data_preprocessor=dict(mean=None, std=None, pad_size_divisor=None),
    backbone=dict(_delete_=True, type='FrozenViT', architecture=None),
    neck=dict(_delete_=True, type='TokenPyramid', in_channels=None, out_channels=96),
    rpn_head=dict(anchor_generator=dict(strides=None)),
    roi_head=dict(bbox_roi_extractor=dict(featmap_strides=None), bbox_head=dict(num_classes=None)),
)
