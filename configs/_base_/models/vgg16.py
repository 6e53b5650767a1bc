# MeGA-CDA's detector. What the paper leaves open follows SWDA, whose figures it quotes.
_base_ = 'faster_rcnn.py'

model = dict(
    backbone=dict(
        type='VGG16',
        frozen_stages=2,
        init_cfg=dict(type='Pretrained', checkpoint='hf://timm/vgg16.tv_in1k'),
    ),
    rpn_head=dict(
        type='RPNHead',
        in_channels=512,
        feat_channels=512,
        anchor_generator=dict(
            type='AnchorGenerator', ratios=[0.5, 1.0, 2.0], scales=[8, 16, 32], strides=[16]
        ),
        loss_bbox=dict(type='SmoothL1Loss', beta=1 / 9),
    ),
    roi_head=dict(
        type='StandardRoIHead',
        bbox_roi_extractor=dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=7, sampling_ratio=0),
            out_channels=512,
            featmap_strides=[16],
        ),
        bbox_head=dict(
            type='VGG16BBoxHead',
            in_channels=512,
            init_cfg=dict(type='Pretrained', checkpoint='hf://timm/vgg16.tv_in1k'),
            num_classes=8,
            loss_bbox=dict(type='SmoothL1Loss', beta=1.0),
        ),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=256))),
    test_cfg=dict(rcnn=dict(nms=dict(iou_threshold=0.3))),
)
