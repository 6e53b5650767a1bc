"""Finds the pixels to blank for a detector that would learn ignore regions as background."""

from typing import Any

import torch
from mmdet.models.dense_heads import AnchorHead, FreeAnchorRetinaHead
from mmdet.models.task_modules import MaxIoUAssigner
from torch import Tensor

from mmda.models.batch import StepInputs
from mmda.models.boxes import BoxBatch, Supervision


def has_ignoring_assigners(detector: Any) -> bool:
    """Return whether each head of a stock ``detector`` takes its targets from ``MaxIoUAssigner``.

    Other assigners drop ignore regions, at least on an image with no objects.
    """
    head = getattr(detector, 'rpn_head', None) or getattr(detector, 'bbox_head', None)
    # FreeAnchor builds an assigner, and never calls it.
    if not isinstance(head, AnchorHead) or isinstance(head, FreeAnchorRetinaHead):
        return False
    roi_assigners = getattr(getattr(detector, 'roi_head', None), 'bbox_assigner', [])
    if not isinstance(roi_assigners, list):
        roi_assigners = [roi_assigners]
    assigners = [getattr(head, 'assigner', None), *roi_assigners]
    return all(isinstance(assigner, MaxIoUAssigner) for assigner in assigners)


def _rasterize_boxes(boxes: BoxBatch, height: int, width: int) -> Tensor:
    """Return the mask [B, H, W] of the pixels that overlap a valid box."""

    def get_overlap_mask(axis: int, length: int) -> Tensor:
        pixels = torch.arange(length, device=boxes.boxes.device)
        starts, ends = boxes.boxes[..., axis, None], boxes.boxes[..., axis + 2, None]
        return ((pixels + 1 > starts) & (pixels < ends) & boxes.valid[..., None]).float()

    return get_overlap_mask(1, height).mT @ get_overlap_mask(0, width) > 0


def compute_blank_mask(inputs: StepInputs) -> Tensor:
    """Return the mask [B, 1, H, W] of the pixels that are in an ignore region and in no object."""
    batch = inputs.batch
    height, width = batch.images.shape[2:]

    def compute_group_mask(targets: Supervision) -> Tensor:
        is_ignored = _rasterize_boxes(targets.ignored, height, width)
        return is_ignored & ~_rasterize_boxes(targets.objects, height, width)

    mask = batch.images.new_zeros((len(batch), height, width), dtype=torch.bool)
    if batch.num_labelled:
        mask[: batch.num_labelled] = compute_group_mask(inputs.truth)
    if inputs.pseudo_labels:
        mask[batch.num_labelled :] = compute_group_mask(inputs.pseudo_labels)
    return mask[:, None]
