"""Soft targets for both stages of an R-CNN, after ALDI++ (Kay et al., 2025).

Pseudo-labels only choose which anchors and proposals are looked at, by the heads' own sampling
rules. What the student should say there is what the teacher says.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmda.models.adapters.base import HeadOutputs
from mmda.models.boxes import Supervision
from mmda.models.fast.anchors import read_anchors, sample_anchors
from mmda.models.fast.roi_head import sample_rois
from mmda.models.fast.roi_reader import read_rois
from mmda.models.tensors import masked_mean


def _mean(values: Tensor, valid: Tensor) -> Tensor:
    return masked_mean(values.flatten(), valid.flatten())


def distil_rpn(
    teacher: nn.Module,
    features: Sequence[Tensor],
    student: nn.Module,
    heads: HeadOutputs,
    truth: Supervision,
) -> dict[str, Tensor]:
    """Objectness on the sampled anchors, and deltas on the positives among them."""
    samples = sample_anchors(student, heads.features, truth, heads.samples)
    logits, deltas = read_anchors(student, heads.features, samples.index)
    with torch.no_grad():
        goal_logits, goal_deltas = read_anchors(teacher, features, samples.index)
    entropy = F.binary_cross_entropy_with_logits(logits, goal_logits.sigmoid(), reduction='none')
    distance = (deltas - goal_deltas).abs().sum(-1) * samples.positive
    return {
        'loss_rpn_cls': _mean(entropy, samples.valid),
        'loss_rpn_bbox': _mean(distance, samples.valid),
    }


def distil_rois(
    teacher: nn.Module,
    features: Sequence[Tensor],
    student: nn.Module,
    heads: HeadOutputs,
    truth: Supervision,
) -> dict[str, Tensor]:
    """Classes on the student's sampled proposals, and deltas where the teacher sees an object."""
    assert heads.proposals is not None
    samples = sample_rois(student, heads.proposals, truth)
    outputs = read_rois(student, heads.features, samples.priors)
    with torch.no_grad():
        goal = read_rois(teacher, features, samples.priors)
    entropy = -(goal.logits.softmax(-1) * outputs.logits.log_softmax(-1)).sum(-1)
    best, labels = goal.logits[..., :-1].max(-1)
    distance = (outputs.deltas_of(labels) - goal.deltas_of(labels)).abs().sum(-1)
    return {
        'loss_cls': _mean(entropy, samples.valid),
        'loss_bbox': _mean(distance * (best > goal.logits[..., -1]), samples.valid),
    }
