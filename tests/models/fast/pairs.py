"""Small heads, batched and stock with the same weights, and inputs for them."""

import math

import torch
from mmengine.structures import InstanceData

from tests.models.common import batch, build, changed, scramble
from tests.synthetic import random_boxes

CHANNELS, CLASSES = 4, 3
STRIDES = {'single': [8], 'c4': [16], 'fpn': [4, 8, 16]}
NMS = dict(type='nms', iou_threshold=0.6)
PROPOSALS = dict(nms_pre=150, max_per_img=40, nms=NMS, min_bbox_size=0)


def rpn_config(layout):
    return dict(
        in_channels=CHANNELS,
        feat_channels=32,  # With a few, cells whose ReLUs are all off would tie.
        anchor_generator=dict(
            type='AnchorGenerator', ratios=[0.5, 1, 2], scales=[1, 3], strides=STRIDES[layout]
        ),
        loss_bbox=dict(type='SmoothL1Loss', beta=1 / 9),
        train_cfg=dict(
            assigner=dict(
                type='IgnoreAwareMaxIoUAssigner',
                pos_iou_thr=0.7,
                neg_iou_thr=0.3,
                min_pos_iou=0.1,
                ignore_iof_thr=0.5,
            ),
            sampler=dict(type='RandomSampler', num=64, pos_fraction=0.5, add_gt_as_proposals=False),
            allowed_border=-1,
            pos_weight=-1,
        ),
        test_cfg=PROPOSALS,
    )


def roi_config(layout):
    extractor = dict(
        type='SingleRoIExtractor',
        roi_layer=dict(type='RoIAlign', output_size=3, sampling_ratio=0),
        out_channels=CHANNELS,
        featmap_strides=STRIDES[layout],
        finest_scale=8,
    )
    head = dict(in_channels=CHANNELS, roi_feat_size=3, num_classes=CLASSES)
    config = dict(
        bbox_roi_extractor=extractor,
        bbox_head=dict(head, type='Shared2FCBBoxHead', fc_out_channels=16),
        train_cfg=dict(
            assigner=dict(
                type='IgnoreAwareMaxIoUAssigner',
                pos_iou_thr=0.5,
                neg_iou_thr=0.5,
                match_low_quality=False,
                ignore_iof_thr=0.5,
            ),
            sampler=dict(type='RandomSampler', num=24, pos_fraction=0.25, add_gt_as_proposals=True),
            pos_weight=-1,
        ),
        test_cfg=dict(score_thr=0.2, nms=NMS, max_per_img=30),
    )
    if layout == 'c4':  # ResNet-18's first stage stands in for ResNet-50's last.
        config['shared_head'] = dict(type='ResLayer', depth=18, stage=1, style='pytorch')
        config['bbox_head'] = dict(head, type='BBoxHead', with_avg_pool=True)
        config['bbox_head'].update(in_channels=128, roi_feat_size=2)
        extractor['out_channels'] = 64
    return config


def pair(config, fast_type, stock_type, changes=None):
    config = changed(config, changes or {})
    stock = scramble(build(changed(config, {'type': stock_type})))
    if 'shared_head' in config:
        config.shared_head.type = 'FastResLayer'
    fast = build(changed(config, {'type': fast_type}))
    fast.load_state_dict(stock.state_dict())
    fast.train(), stock.train()
    return fast, stock


def rpn_pair(layout, changes=None):
    return pair(rpn_config(layout), 'FastRPNHead', 'RPNHead', changes)


def roi_pair(layout, changes=None):
    return pair(roi_config(layout), 'FastRoIHead', 'StandardRoIHead', changes)


def scene(images, layout, seed=0, ignored=2, channels=CHANNELS, classes=CLASSES):
    """Random features and samples for ``images``, a (height, width, number of boxes) each."""
    sizes, counts = [image[:2] for image in images], [image[2] for image in images]
    samples = batch(sizes, (), counts, classes, num_ignored=ignored, seed=seed)['data_samples']
    for sample, size in zip(samples, sizes, strict=True):
        padded = tuple(16 * math.ceil(side / 16) for side in size)
        sample.set_metainfo(dict(pad_shape=padded, scale_factor=(0.5, 0.8)))
    height, width = (max(sample.pad_shape[axis] for sample in samples) for axis in (0, 1))
    generator = torch.Generator().manual_seed(seed)
    features = tuple(
        torch.randn(len(images), channels, height // s, width // s, generator=generator)
        for s in STRIDES[layout]
    )
    return tuple(level.requires_grad_() for level in features), samples


def proposals_for(samples, counts, seed=0):
    """Boxes near the objects and the ignored regions, and boxes anywhere."""
    generator, proposals = torch.Generator().manual_seed(seed), []
    for sample, count in zip(samples, counts, strict=False):
        near = torch.cat([sample.ignored_instances.bboxes, sample.gt_instances.bboxes]).repeat(3, 1)
        near = (near + torch.rand(near.shape, generator=generator)).clamp(min=0)[: count // 2]
        boxes = torch.cat([near, random_boxes(count - len(near), *sample.img_shape, generator)])
        proposals.append(InstanceData(bboxes=boxes))
    return proposals
