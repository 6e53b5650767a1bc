"""Soft targets against literal versions that use MMDetection's own heads, anchors and samplers."""

import copy

import pytest
import torch
from mmdet.structures.bbox import bbox2roi

from mmda.models.adapters.base import HeadOutputs
from mmda.models.adapters.distillation import distil_rois, distil_rpn
from mmda.models.boxes import BoxBatch, Supervision
from tests.models.common import assert_same, same_samples
from tests.models.fast.pairs import CLASSES, proposals_for, roi_pair, rpn_pair, scene

CPU = torch.device('cpu')
SCENES = {'mixed': [(64, 96, 9), (37, 50, 0), (80, 41, 2)], 'no labels': [(48, 64, 0)]}


def elder(student, features):
    """A teacher with other weights, and its view of the images."""
    teacher = copy.deepcopy(student)
    for parameter in teacher.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return teacher, [
        (level + torch.randn_like(level)).detach().requires_grad_() for level in features
    ]


def check(losses, expected, features, student, teacher, weak):
    assert losses.keys() == expected.keys()
    for key, value in expected.items():
        assert_same(losses[key], value, [*features, *student.parameters()], tolerance=1e-5)
    sum(losses.values()).backward()
    assert all(value.grad is None for value in (*teacher.parameters(), *weak))


def in_anchor_order(maps, width):
    """Level by level, row by row, cell by cell, then shape by shape."""
    return torch.cat(
        [level.permute(0, 2, 3, 1).reshape(len(level), -1, width) for level in maps], 1
    )


@pytest.mark.parametrize('layout', ['single', 'fpn'])
@pytest.mark.parametrize('images', SCENES)
def test_rpn(layout, images):
    _, student = rpn_pair(layout)
    features, samples = scene(SCENES[images], layout, classes=1)
    teacher, weak = elder(student, features)
    heads = HeadOutputs(features, samples)
    objects, ignored = (
        [s.get(key) for s in samples] for key in ('gt_instances', 'ignored_instances')
    )
    with same_samples():
        losses = distil_rpn(teacher, weak, student, heads, Supervision.of(samples, CPU))
        anchors = student.get_anchors([level.shape[2:] for level in features], heads.metas, CPU)
        labels, weights, *_ = student.get_targets(*anchors, objects, heads.metas, ignored)

    drawn = torch.cat(weights, 1) > 0
    positive = drawn & (torch.cat(labels, 1) == 0)
    (logits, deltas), (goal_logits, goal_deltas) = student(features), teacher(weak)
    p = in_anchor_order(logits, 1)[drawn].sigmoid()
    q = in_anchor_order(goal_logits, 1)[drawn].sigmoid().detach()
    gaps = (in_anchor_order(deltas, 4) - in_anchor_order(goal_deltas, 4).detach())[positive]
    expected = {
        'loss_rpn_cls': -(q * p.log() + (1 - q) * (1 - p).log()).mean(),
        'loss_rpn_bbox': gaps.abs().sum() / drawn.sum(),
    }
    assert positive.any() == (images == 'mixed')
    check(losses, expected, features, student, teacher, weak)


@pytest.mark.parametrize('layout', ['single', 'fpn'])
@pytest.mark.parametrize('images', SCENES)
def test_rois(layout, images):
    _, student = roi_pair(layout)
    features, samples = scene(SCENES[images], layout)
    teacher, weak = elder(student, features)
    proposals = proposals_for(samples, [60, 7, 30])
    heads, drawn = HeadOutputs(features, samples, proposals=BoxBatch.of(proposals, CPU)), []
    with same_samples():
        losses = distil_rois(teacher, weak, student, heads, Supervision.of(samples, CPU))
        for image, sample in zip(proposals, samples, strict=True):
            image.priors, objects = image.bboxes, sample.gt_instances
            matches = student.bbox_assigner.assign(image, objects, sample.ignored_instances)
            drawn.append(student.bbox_sampler.sample(matches, image, objects).priors)

    rois = bbox2roi(drawn)
    ours = student._bbox_forward(features, rois)
    with torch.no_grad():
        goal = teacher._bbox_forward(weak, rois)
    entropy = distance = torch.zeros(())
    for row, q in enumerate(goal['cls_score'].softmax(1)):
        entropy = entropy - q @ ours['cls_score'][row].softmax(0).log()
        if (k := q.argmax()) != CLASSES:
            gaps = (ours['bbox_pred'] - goal['bbox_pred'])[row, 4 * k : 4 * k + 4]
            distance = distance + gaps.abs().sum()
    expected = {'loss_cls': entropy / len(rois), 'loss_bbox': distance / len(rois)}
    assert distance > 0
    check(losses, expected, features, student, teacher, weak)
