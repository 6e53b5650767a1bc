"""The stock heads' predictions for one image, written with no branch on a tensor or its size."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torch.onnx.operators import shape_as_tensor
from torchvision.ops import nms, roi_align


class Candidates(NamedTuple):
    """``boxes`` [N, 4], ``scores`` [N], ``labels`` [N], and which are ``valid`` [N]."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    valid: Tensor


def remove_small_boxes(candidates: Candidates, cfg: Any) -> Candidates:
    """Apply ``cfg.min_bbox_size``, which dense heads read and RoI heads do not."""
    if cfg.get('min_bbox_size', -1) < 0:
        return candidates
    sides = candidates.boxes[:, 2:] - candidates.boxes[:, :2]
    return candidates._replace(valid=candidates.valid & (sides.min(1).values > cfg.min_bbox_size))


def suppress(candidates: Candidates, cfg: Any) -> tuple[Tensor, ...]:
    """The boxes, scores and labels that survive NMS within each label, best first."""
    boxes, scores, labels, valid = candidates
    rows = valid.nonzero()[:, 0]
    # Unclipped boxes have negative coordinates.
    apart = boxes + (labels * (boxes.max() - boxes.min().clamp(max=0) + 1))[:, None]
    rows = rows[nms(apart[rows], scores[rows], cfg.nms.iou_threshold)][: cfg.max_per_img]
    return boxes[rows], scores[rows], labels[rows]


def _rows(values: Tensor, width: int) -> Tensor:
    return values[0].permute(1, 2, 0).reshape(-1, width)


def _decode(head: Any, priors: Tensor, deltas: Tensor, bounds: Tensor) -> Tensor:
    boxes = get_box_tensor(head.bbox_coder.decode(priors, deltas))
    if not head.bbox_coder.clip_border:
        return boxes
    return torch.minimum(boxes.clamp(min=0), bounds)


def dense_candidates(
    head: Any,
    features: Sequence[Tensor],
    bounds: Tensor,
    cfg: Any,
    score_threshold: Tensor | float,
    is_rpn: bool = False,
) -> Candidates:
    """The best ``cfg.nms_pre`` of each level. An RPN's labels are the levels."""
    outputs, classes, levels = head(features), head.cls_out_channels, []
    priors = head.prior_generator.grid_priors([x.shape[-2:] for x in outputs[0]], device='cpu')
    for level, (logits, deltas, *centerness) in enumerate(zip(*outputs, strict=True)):
        logits = _rows(logits, classes).flatten()
        count = shape_as_tensor(logits)[0]
        if cfg.get('nms_pre', -1) > 0:
            count = torch.minimum(count, torch.tensor(cfg.nms_pre))
        logits, index = logits.topk(count)  # type: ignore[arg-type]
        rows, scores = index.div(classes, rounding_mode='trunc'), logits.sigmoid()
        labels = torch.full_like(index, level) if is_rpn else index - rows * classes
        valid = scores > score_threshold
        if centerness:
            scores = scores * _rows(centerness[0], 1)[rows, 0].sigmoid()
        boxes = _decode(head, get_box_tensor(priors[level])[rows], _rows(deltas, 4)[rows], bounds)
        levels.append((boxes, scores, labels, valid))
    return Candidates(*map(torch.cat, zip(*levels, strict=True)))


def _pool(extractor: Any, features: Sequence[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
    """``boxes`` [N, 4] sorted by their level, and their features [N, C, h, w]."""
    rois, parts = torch.cat([torch.zeros_like(boxes[:, :1]), boxes], 1), []
    levels = extractor.map_roi_levels(rois, extractor.num_inputs)
    for level, (layer, values) in enumerate(zip(extractor.roi_layers, features, strict=False)):
        own = rois[(levels == level).nonzero()[:, 0]]
        settings = layer.output_size, layer.spatial_scale, layer.sampling_ratio, layer.aligned
        parts.append((own[:, 1:], roi_align(values, own, *settings)))
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


def roi_candidates(
    detector: Any, features: Sequence[Tensor], bounds: Tensor, score_threshold: Tensor
) -> Candidates:
    """A box of each class for each of the RPN's proposals."""
    cfg, roi_head, head = detector.test_cfg, detector.roi_head, detector.roi_head.bbox_head
    proposals = dense_candidates(detector.rpn_head, features, bounds, cfg.rpn, -1, is_rpn=True)
    proposals = remove_small_boxes(proposals, cfg.rpn)
    boxes, pooled = _pool(roi_head.bbox_roi_extractor, features, suppress(proposals, cfg.rpn)[0])
    logits, deltas = head(roi_head.shared_head(pooled) if roi_head.with_shared_head else pooled)
    scores, classes = logits.softmax(1)[:, :-1].flatten(), head.num_classes
    deltas = deltas.repeat(1, classes) if head.reg_class_agnostic else deltas
    boxes = _decode(head, boxes.repeat(1, classes).view(-1, 4), deltas.reshape(-1, 4), bounds)
    labels = torch.arange(classes).repeat(logits.shape[0])
    return Candidates(boxes, scores, labels, scores > score_threshold)
