"""``MaxIoUAssigner``, without ever storing the overlaps of all boxes and priors."""

import torch
import triton
import triton.language as tl
from mmdet.models.task_modules import MaxIoUAssigner
from torch import Tensor

from mmda.models.boxes import Supervision
from mmda.models.fast.kernels._boxes import load_boxes, overlap

PRIORS, BOXES = 128, 16


@triton.jit(do_not_specialize=['stride', 'total', 'num_objects', 'num_ignored'])
def _kernel(
    priors,
    valid,
    objects,
    is_object,
    ignored,
    is_ignored,
    tops,
    result,
    stride,
    total,
    num_objects,
    num_ignored,
    ignore_threshold,
    negative,
    positive,
    min_claim,
    FIND_TOPS: tl.constexpr,
    PRIORS: tl.constexpr,
    BOXES: tl.constexpr,
):
    """With FIND_TOPS, each object's best IoU goes to ``tops``. Without, the matches are written."""
    image, rows = tl.program_id(1), tl.program_id(0) * PRIORS + tl.arange(0, PRIORS)
    x1, y1, x2, y2 = load_boxes(priors + image * stride, rows, rows < total)
    counts = tl.load(valid + image * total + rows, rows < total, 0) != 0

    area = tl.maximum((x2 - x1) * (y2 - y1), 1e-6)
    inside = tl.zeros([PRIORS], tl.float32)
    for first in range(0, num_ignored, BOXES):
        own = first + tl.arange(0, BOXES)
        at = image * num_ignored + own
        real = tl.load(is_ignored + at, own < num_ignored, 0) != 0
        if tl.max(real.to(tl.int32), 0) > 0:
            bx1, by1, bx2, by2 = load_boxes(ignored, at, real)
            shared, _ = overlap(x1, y1, x2, y2, bx1, by1, bx2, by2)
            inside = tl.maximum(inside, tl.max(shared, 1))
    counts = counts & (tl.math.div_rn(inside, area) <= ignore_threshold)

    best = tl.zeros([PRIORS], tl.float32)
    best_row, claim = tl.zeros([PRIORS], tl.int32), tl.full([PRIORS], -1, tl.int32)
    for first in range(0, num_objects, BOXES):
        own = first + tl.arange(0, BOXES)
        at = image * num_objects + own
        real = tl.load(is_object + at, own < num_objects, 0) != 0
        if tl.max(real.to(tl.int32), 0) > 0:
            bx1, by1, bx2, by2 = load_boxes(objects, at, real)
            shared, union = overlap(x1, y1, x2, y2, bx1, by1, bx2, by2)
            iou = tl.where(counts[:, None], tl.math.div_rn(shared, tl.maximum(union, 1e-6)), 0.0)
            if FIND_TOPS:
                top = tl.max(iou, 0)
                tl.atomic_max(tops + at, top, real & (top > 0), sem='relaxed')
            else:
                better = tl.max(iou, 1)
                row = tl.min(tl.where(iou == better[:, None], own[None, :], num_objects), 1)
                best_row, best = tl.where(better > best, row, best_row), tl.maximum(better, best)
                top = tl.load(tops + at, real, 0.0)
                claims = (iou == top[None, :]) & (real & (top >= min_claim))[None, :]
                # Where several objects claim one prior, the last one wins.
                claim = tl.maximum(claim, tl.max(tl.where(claims, own[None, :], -1), 1))
    if not FIND_TOPS:
        matches = tl.where(best >= positive, best_row, tl.where(best < negative, -1, -2))
        matches = tl.where(counts, tl.where(claim >= 0, claim, matches), -2)
        tl.store(result + image * total + rows, matches, rows < total)


def match(assigner: MaxIoUAssigner, priors: Tensor, valid: Tensor, truth: Supervision) -> Tensor:
    """As ``sampling.match``."""
    (images, total), objects, ignored = valid.shape, truth.objects, truth.ignored
    inputs = priors, valid, objects.boxes, objects.valid, ignored.boxes, ignored.valid
    tensors = [tensor.contiguous() for tensor in inputs]
    tops = torch.zeros(objects.valid.shape, device=valid.device)
    result = torch.empty(valid.shape, dtype=torch.long, device=valid.device)
    for find_tops in (True, False) if assigner.match_low_quality else (False,):
        _kernel[(triton.cdiv(total, PRIORS), images)](
            *tensors,
            tops,
            result,
            4 * total if len(priors) > 1 else 0,
            total,
            objects.valid.shape[1],
            ignored.valid.shape[1] if assigner.ignore_iof_thr > 0 else 0,
            max(float(assigner.ignore_iof_thr), 0.0),
            float(assigner.neg_iou_thr),
            float(assigner.pos_iou_thr),
            float(assigner.min_pos_iou) if assigner.match_low_quality else 2.0,
            find_tops,
            PRIORS,
            BOXES,
            # Both passes must round an IoU alike, and as torch does.
            enable_fp_fusion=False,
        )
    return result
