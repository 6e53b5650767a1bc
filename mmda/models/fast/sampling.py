"""``IgnoreAwareMaxIoUAssigner`` and ``RandomSampler`` for a whole batch, at fixed shapes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import torch
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from torch import Tensor

from mmda.models.boxes import BoxBatch, Supervision, area, intersection, iou
from mmda.models.fast.kernels import kernels_for
from mmda.models.tensors import take

# A match is an object's row, or one of these.
BACKGROUND, UNUSED = -1, -2
# Of a box and a prior at one time, so that one crowded image does not set a batch's memory.
MAX_PAIRS = 2**23


@dataclass
class Samples:
    """S training examples an image; every field starts with [B, S].

    ``index`` is the prior's row and ``priors`` its box. ``matched`` holds the objects, and is
    valid for the positives alone.
    """

    index: Tensor
    priors: Tensor
    valid: Tensor
    matched: BoxBatch

    @property
    def positive(self) -> Tensor:
        return self.matched.valid


def _chunks(boxes: BoxBatch, priors: Tensor) -> Iterator[tuple[int, BoxBatch]]:
    """Each first row, and the rows from there that ``MAX_PAIRS`` allows to meet all priors."""
    size = max(1, MAX_PAIRS // (len(boxes) * priors.shape[1]))
    return ((at, boxes[:, at : at + size]) for at in range(0, boxes.valid.shape[1], size))


def _outside_ignored(threshold: float, priors: Tensor, truth: Supervision) -> Tensor:
    areas = area(priors).clamp(min=1e-6)[:, None]
    inside = (
        (intersection(ignored.boxes, priors) / areas * ignored.valid[..., None]).amax(1)
        for _, ignored in _chunks(truth.ignored, priors)
    )
    return reduce(torch.maximum, inside) <= threshold


def match(assigner: MaxIoUAssigner, priors: Tensor, valid: Tensor, truth: Supervision) -> Tensor:
    """The match [B, N] of each of ``priors`` [B or 1, N, 4], of which ``valid`` [B, N] count."""
    if kernels := kernels_for(priors):
        return kernels.match(assigner, priors, valid, truth)
    if assigner.ignore_iof_thr > 0:
        valid = valid & _outside_ignored(assigner.ignore_iof_thr, priors, truth)
    for first, objects in _chunks(truth.objects, priors):
        overlaps = iou(objects.boxes * objects.valid[..., None], priors).mul_(valid[:, None])
        if first == 0:
            best, row = overlaps.max(1)
            claim = torch.zeros_like(best)
        else:
            better, later_row = overlaps.max(1)
            best, row = best.maximum(better), torch.where(better > best, first + later_row, row)
        if assigner.match_low_quality:
            top = overlaps.amax(2, keepdim=True)
            too_low = (top < assigner.min_pos_iou) | ~objects.valid[..., None]
            numbers = torch.arange(first + 1, first + top.shape[1] + 1, device=top.device)
            # Where several objects claim one prior, the last one wins.
            claims = overlaps.eq_(top.masked_fill(too_low, torch.inf)).mul_(
                numbers[:, None].to(top)
            )
            claim = claim.maximum(claims.amax(1))
    matches = torch.where(best < assigner.neg_iou_thr, BACKGROUND, UNUSED)
    matches = torch.where(best >= assigner.pos_iou_thr, row, matches)
    return torch.where(claim > 0, claim.long() - 1, matches).masked_fill(~valid, UNUSED)


def random_keys(matches: Tensor) -> Tensor:
    """A key in [0, 1) for each prior; the highest keys are the ones drawn."""
    return torch.rand(matches.shape, device=matches.device)


def sample(sampler: RandomSampler, priors: Tensor, matches: Tensor, objects: BoxBatch) -> Samples:
    """Draw the positives' share at most, and fill up to ``sampler.num`` with background."""
    keys = random_keys(matches)
    count = min(sampler.num, matches.shape[1])
    quota = min(int(sampler.num * sampler.pos_fraction), count)
    drawn = keys.masked_fill(matches < 0, -1).topk(quota).indices
    priority = keys.masked_fill(matches != BACKGROUND, -1)
    priority.scatter_(1, drawn, torch.where(take(matches, drawn) >= 0, 2, take(priority, drawn)))
    priority, index = priority.topk(count)
    matched = objects.take(take(matches, index).clamp(min=0), valid=priority == 2)
    return Samples(index, take(priors.expand(len(index), -1, -1), index), priority >= 0, matched)
