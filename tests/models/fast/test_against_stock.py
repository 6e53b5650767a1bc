"""With the same samples drawn, the batched heads give what MMDetection's give."""

import copy

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mmdet.models.roi_heads import Shared2FCBBoxHead
from mmdet.registry import MODELS

from tests.models.common import (
    assert_same,
    assert_same_boxes,
    assert_same_terms,
    same_samples,
    total,
)
from tests.models.fast.pairs import STRIDES, proposals_for, roi_pair, rpn_pair, scene


@MODELS.register_module(force=True)
class DoubledLossBBoxHead(Shared2FCBBoxHead):
    def loss(self, *args, **kwargs):
        return {key: 2 * value for key, value in super().loss(*args, **kwargs).items()}


def assert_same_losses(ours, theirs, features, fast, stock):
    assert_same_terms(ours, theirs)
    inputs = [*features, *fast.parameters()], [*features, *stock.parameters()]
    assert_same(total(ours), total(theirs), *inputs, tolerance=1e-4)


def check_rpn(fast, stock, features, samples):
    with same_samples():
        ours, our_boxes = fast.loss_and_predict(features, samples, stock.test_cfg)
        theirs, their_boxes = stock.loss_and_predict(features, samples, stock.test_cfg)
    assert_same_losses(ours, theirs, features, fast, stock)
    assert_same_boxes(our_boxes, their_boxes)
    assert_same_boxes(fast.predict(features, samples), their_boxes)


def check_rois(fast, stock, features, samples, proposals):
    fast.eval(), stock.eval()
    for rescale in (False, True):
        with torch.no_grad():
            found = [head.predict(features, proposals, samples, rescale) for head in (fast, stock)]
        assert_same_boxes(*found)

    # In fp32, rounding now and then puts a deep head on the other side of a ReLU's kink.
    fast.double().train(), stock.double().train()
    features = tuple(level.double() for level in features)
    truths = [part for s in samples for part in (s.gt_instances, s.ignored_instances)]
    for instances in (*proposals, *truths):
        instances.bboxes = instances.bboxes.double()
    with same_samples():
        ours = fast.loss(features, copy.deepcopy(proposals), samples)
        theirs = stock.loss(features, copy.deepcopy(proposals), samples)
    assert_same_losses(ours, theirs, features, fast, stock)


IMAGE = st.tuples(st.integers(33, 80), st.integers(33, 112), st.sampled_from([0, 1, 4, 300]))
SCENES = dict(
    images=st.lists(IMAGE, min_size=1, max_size=3),
    ignored=st.sampled_from([0, 1, 5]),
    seed=st.integers(0, 999),
)
MIXED = [(64, 96, 300), (37, 50, 0), (80, 41, 3)]


@pytest.mark.parametrize('layout', STRIDES)
@settings(max_examples=8)
@given(**SCENES)
@example(images=[(64, 64, 0), (40, 64, 0)], ignored=3, seed=0)
@example(images=MIXED, ignored=5, seed=0)
def test_rpn_losses_gradients_and_proposals(layout, images, ignored, seed):
    fast, stock = rpn_pair(layout)
    assert fast.covered
    check_rpn(fast, stock, *scene(images, layout, seed, ignored, classes=1))


@pytest.mark.parametrize('layout', STRIDES)
@settings(max_examples=5)
@given(counts=st.permutations([60, 7, 30]), **SCENES)
@example(images=[(64, 64, 0), (40, 64, 0)], ignored=3, seed=0, counts=[30, 7])
@example(images=MIXED, ignored=5, seed=0, counts=[0, 60, 7])
def test_roi_losses_gradients_and_detections(layout, counts, images, ignored, seed):
    fast, stock = roi_pair(layout)
    assert fast.covered
    features, samples = scene(images, layout, seed, ignored, stock.bbox_roi_extractor.out_channels)
    check_rois(fast, stock, features, samples, proposals_for(samples, counts, seed))


CODER = dict(type='DeltaXYWHBBoxCoder', target_means=[0.1, 0, 0.2, 0], target_stds=[1, 2, 0.5, 1])
CROSS_ENTROPY = dict(type='CrossEntropyLoss', loss_weight=0.3)
SHARED_SETTINGS = [
    (True, {'train_cfg.assigner.min_pos_iou': 0.0, 'train_cfg.assigner.match_low_quality': True}),
    (True, {'train_cfg.assigner.ignore_iof_thr': -1}),
    (True, {'train_cfg.sampler.num': 5000}),
    (True, {'test_cfg.nms': dict(type='nms', iou_threshold=0.6, class_agnostic=True)}),
    (False, {'train_cfg.assigner.neg_iou_thr': (0.1, 0.3)}),
    (False, {'train_cfg.assigner.gt_max_assign_all': False}),
    (False, {'train_cfg.assigner.ignore_wrt_candidates': False}),
    (False, {'train_cfg.sampler.neg_pos_ub': 1}),
    (False, {'train_cfg.pos_weight': 2}),
]
RPN_SETTINGS = [
    (True, {'train_cfg.allowed_border': 0}),
    (True, {'train_cfg.allowed_border': 6}),
    (True, {'train_cfg.assigner.match_low_quality': False}),
    (True, {'anchor_generator.center_offset': 0.5}),
    (True, {'bbox_coder': CODER}),
    (True, {'bbox_coder': dict(CODER, clip_border=False)}),
    (True, {'loss_cls': dict(CROSS_ENTROPY, use_sigmoid=True, class_weight=[2.0])}),
    (True, {'loss_bbox': dict(_delete_=True, type='L1Loss', loss_weight=2)}),
    (True, {'test_cfg.min_bbox_size': 8, 'test_cfg.nms_pre': -1}),
    (True, {'test_cfg.max_per_img': 5000}),
    (False, {'num_convs': 2}),
    (False, {'loss_cls': dict(CROSS_ENTROPY, use_sigmoid=False)}),
    (False, {'reg_decoded_bbox': True, 'loss_bbox': dict(_delete_=True, type='GIoULoss')}),
]
CONVS = {'bbox_head.type': 'Shared4Conv1FCBBoxHead', 'bbox_head.conv_out_channels': 4}
ROI_SETTINGS = [
    (True, {'train_cfg.sampler.add_gt_as_proposals': False}),
    (True, {'bbox_head.reg_class_agnostic': True}),
    (True, {'bbox_head.bbox_coder': CODER}),
    (True, {'bbox_head.loss_cls': dict(CROSS_ENTROPY, class_weight=[1.0, 2.0, 3.0, 0.5])}),
    (True, {'bbox_head.cls_predictor_cfg': dict(type='NormedLinear', tempearture=3)}),
    (True, {'bbox_roi_extractor.roi_layer.sampling_ratio': 2}),
    (True, {'bbox_roi_extractor.roi_layer.aligned': False}),
    (True, {**CONVS, 'bbox_head.norm_cfg': dict(type='GN', num_groups=2)}),
    (False, {**CONVS, 'bbox_head.norm_cfg': dict(type='BN')}),
    (False, {'bbox_head.type': 'DoubledLossBBoxHead'}),
    (False, {'bbox_head.type': 'ConvFCBBoxHead', 'bbox_head.num_cls_fcs': 1}),
    (False, {'bbox_head.loss_bbox': dict(type='BalancedL1Loss')}),
]


def named(cases):
    return [pytest.param(*case, id=str(case[1])[:70]) for case in cases]


@pytest.mark.parametrize(('covered', 'changes'), named(SHARED_SETTINGS + RPN_SETTINGS))
def test_rpn_settings_are_reproduced_or_left_to_stock_code(covered, changes):
    fast, stock = rpn_pair('fpn', changes)
    check_rpn(fast, stock, *scene([(64, 96, 9), (37, 50, 2)], 'fpn', classes=1))
    assert fast.covered == covered


@pytest.mark.parametrize(('covered', 'changes'), named(SHARED_SETTINGS + ROI_SETTINGS))
def test_roi_settings_are_reproduced_or_left_to_stock_code(covered, changes):
    fast, stock = roi_pair('fpn', changes)
    features, samples = scene([(64, 96, 9), (37, 50, 2)], 'fpn')
    check_rois(fast, stock, features, samples, proposals_for(samples, [60, 7]))
    assert fast.covered == covered


def test_no_proposals_and_no_objects_cost_nothing():
    fast, _ = roi_pair('fpn')
    features, samples = scene([(64, 96, 0)], 'fpn')
    proposals = proposals_for(samples, [0])
    assert total(fast.loss(features, proposals, samples)) == 0
    assert len(fast.predict(features, proposals, samples)[0]) == 0
