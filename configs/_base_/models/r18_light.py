# A detector of stock parts that trains on two CPU cores: three stages of ResNet-18, anchors of 16
# to 128 pixels, and RoIs from the stride-8 map alone.
_base_ = 'faster_rcnn.py'

model = dict(
    backbone=dict(
        type='ResNet',
        depth=18,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        frozen_stages=1,
        norm_cfg=dict(type='BN', requires_grad=False),
        init_cfg=dict(type='Pretrained', checkpoint='hf://timm/resnet18.tv_in1k'),
    ),
    neck=dict(type='FPN', in_channels=[128, 256], out_channels=96, num_outs=2),
    rpn_head=dict(
        type='RPNHead',
        in_channels=96,
        feat_channels=96,
        anchor_generator=dict(
            type='AnchorGenerator',
            ratios=[0.5, 1.0, 2.0],
            scales=[2, 4],
            base_sizes=[8, 32],
            strides=[8, 16],
        ),
        loss_bbox=dict(type='L1Loss'),
    ),
    roi_head=dict(
        type='StandardRoIHead',
        bbox_roi_extractor=dict(
            type='SingleRoIExtractor',
            roi_layer=dict(type='RoIAlign', output_size=7, sampling_ratio=0),
            out_channels=96,
            featmap_strides=[8],
        ),
        bbox_head=dict(
            type='Shared2FCBBoxHead',
            in_channels=96,
            fc_out_channels=256,
            reg_class_agnostic=True,
            num_classes=4,
            loss_bbox=dict(type='L1Loss'),
        ),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=1000, max_per_img=300)),
    test_cfg=dict(rpn=dict(nms_pre=1000, max_per_img=200), rcnn=dict(score_thr=0.01)),
)
