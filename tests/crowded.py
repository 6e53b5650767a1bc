"""A detector that is exact on images of red dots, and data sets with any number of them."""

import json

import cv2
import numpy as np
import torch

from mmda.config.write import config_text
from mmda.deploy.stock import build_detector

CLASSES = ('dot', 'unused_space')
SIDE, SPACING = 256, 12


def write_dot_detector(directory, **settings):
    """Write an export with MMDetection's default limits. A dot's box is its 8 x 8 anchor."""
    stages = dict(num_stages=1, strides=(1,), dilations=(1,), out_indices=(0,))
    model = dict(
        type='RetinaNet',
        data_preprocessor=dict(type='DetDataPreprocessor', mean=[0] * 3, std=[255] * 3),
        backbone=dict(type='ResNet', depth=18, base_channels=4, stem_channels=4, **stages),
        neck=None,
        bbox_head=dict(
            type='RetinaHead',
            num_classes=len(CLASSES),
            in_channels=4,
            feat_channels=4,
            stacked_convs=0,
            anchor_generator=dict(type='AnchorGenerator', scales=[2], ratios=[1.0], strides=[4]),
            loss_cls=dict(type='FocalLoss', use_sigmoid=True),
        ),
        train_cfg=dict(
            assigner=dict(type='MaxIoUAssigner', pos_iou_thr=0.5, neg_iou_thr=0.4),
            allowed_border=-1,
            pos_weight=-1,
        ),
        test_cfg=dict(
            nms_pre=1000, score_thr=0.05, max_per_img=100, nms=dict(type='nms', iou_threshold=0.5)
        ),
    )
    detector = build_detector(model)
    weights = detector.state_dict()
    for name, value in weights.items():
        if value.ndim == 4 or name.endswith('bias'):
            value.zero_()
    weights['backbone.conv1.weight'][0, 2, 3, 3] = 1
    weights['bbox_head.retina_cls.weight'][0, 0, 1, 1] = 12
    weights['bbox_head.retina_cls.bias'].fill_(-7)
    pipeline = [dict(type='LoadImageFromFile'), dict(type='PackDetInputs')]
    text = config_text(dict(default_scope='mmdet', model=model, test_pipeline=pipeline, **settings))
    directory.mkdir(parents=True)
    (directory / 'config.py').write_text(text)
    meta = dict(dataset_meta=dict(classes=CLASSES), cfg=text)
    torch.save(dict(meta=meta, state_dict=weights), directory / 'model.pth')
    return directory


def write_dot_dataset(directory, dot_counts, seed=0, name='dot'):
    """Write one image for each of ``dot_counts``, and ``labels.json``."""
    generator, images, annotations = np.random.default_rng(seed), [], []
    centres = [(x, y) for x in range(8, SIDE - 4, SPACING) for y in range(8, SIDE - 4, SPACING)]
    directory.mkdir(parents=True)
    for index, count in enumerate(dot_counts):
        pixels = cv2.resize(generator.integers(0, 256, (6, 6, 3), np.uint8), (SIDE, SIDE))
        pixels[..., 2] = 0
        for x, y in generator.permutation(centres)[:count].tolist():
            pixels[y - 1 : y + 2, x - 1 : x + 2, 2] = generator.integers(220, 256)
            box = dict(bbox=[x - 4, y - 4, 8, 8], area=64, iscrowd=0)
            annotations.append(dict(box, id=len(annotations) + 1, image_id=index, category_id=1))
        cv2.imwrite(str(directory / f'{index}.png'), pixels)
        images.append(dict(id=index, file_name=f'{index}.png', width=SIDE, height=SIDE))
    document = dict(images=images, annotations=annotations, categories=[dict(id=1, name=name)])
    (directory / 'labels.json').write_text(json.dumps(document))
    return directory
