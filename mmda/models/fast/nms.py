"""One non-maximum suppression for a whole batch, with a result of fixed size."""

import torch
import torchvision
from torch import Tensor

from mmda.models.boxes import BoxBatch
from mmda.models.fast.kernels import kernels_for
from mmda.models.tensors import take


def _keep_mask(
    boxes: Tensor, groups: Tensor, valid: Tensor, threshold: float, limit: int
) -> Tensor:
    """Which of ``boxes`` [B, N, 4], best first, survive; exact for an image's first ``limit``.

    A box is only ever suppressed by a better one, so a prefix of the list can be settled alone.
    A CPU, whose cost is quadratic, lengthens the prefix until enough survive.
    """
    images, total = valid.shape
    # torchvision keeps groups apart by an offset, which negative coordinates would cross.
    boxes = boxes - boxes.amin().clamp(max=0)
    groups = groups * images + torch.arange(images, device=boxes.device)[:, None]
    rank = torch.arange(total, device=boxes.device, dtype=boxes.dtype).expand(images, -1)
    keep = valid.clone()
    prefix = 2 * limit if boxes.is_cpu else total
    while True:
        image, row = keep[:, :prefix].nonzero(as_tuple=True)
        kept = torchvision.ops.batched_nms(
            boxes[image, row], -rank[image, row], groups[image, row], threshold
        )
        keep[:, :prefix] = False
        keep[image[kept], row[kept]] = True
        if prefix >= total or ((keep[:, :prefix].sum(1) >= limit) | ~valid[:, prefix]).all():
            return keep
        prefix += prefix // 2 + 1


def _survivors(
    boxes: Tensor, groups: Tensor, valid: Tensor, threshold: float, limit: int
) -> Tensor:
    """The rows [B, limit] of the first boxes that survive, then -1. Valid ``boxes`` lead."""
    if kernels := kernels_for(boxes):
        return kernels.nms(boxes, groups, valid, threshold, limit)
    keep = _keep_mask(boxes, groups, valid, threshold, limit)
    first = keep.byte().argsort(dim=1, descending=True, stable=True)[:, :limit]
    return torch.where(take(keep, first), first, -1)


# As an operator, it has a result of fixed shape for tracers, whichever way it is computed.
_library = torch.library.Library('mmda', 'DEF')
_library.define(
    'nms(Tensor boxes, Tensor groups, Tensor valid, float threshold, int limit) -> Tensor'
)
_library.impl('nms', _survivors, 'CompositeExplicitAutograd')
_library.impl('nms', lambda _, groups, __, ___, limit: groups.new_empty(len(groups), limit), 'Meta')


def suppress(candidates: BoxBatch, threshold: float, limit: int) -> BoxBatch:
    """The best ``limit`` survivors of each image, best first; a label suppresses only its own."""
    scores = candidates.scores.masked_fill(~candidates.valid, -torch.inf)
    order = scores.argsort(dim=1, descending=True, stable=True)
    ranked = candidates.take(order, take(candidates.valid, order))
    limit = min(limit, order.shape[1])
    rows = torch.ops.mmda.nms(ranked.boxes, ranked.labels, ranked.valid, threshold, limit)
    return ranked.take(rows.clamp(min=0), rows >= 0)
